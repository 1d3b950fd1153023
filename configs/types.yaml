# How the built-in rubrics are described for work that is not code: by rubric, then by the task's `type`.
# Names and floors are in rubrics/. A text that a user's own rubric changes is never replaced.
evaluator:
  document:
    instructions: &instructions |
      A 7 is work that a careful professional would accept as it is. A 5 has a fault that would embarrass them.

      Before you score, list what the task asks for and find each item in the work. Check each claim or value
      against the task and its inputs. Look for placeholders and for what is made up.

      Score each dimension on its own: strength in one never makes up for weakness in another.
    dimensions:
      completeness: &completeness
        levels:
          9-10: All of it, hard cases included, with no placeholder.
          7-8: The core is there. Gaps are small, and none matters to its use.
          5-6: Most of it, but some points or cases are left out.
          3-4: Key requirements are missing.
          1-2: Only an outline.
      correctness:
        description: Is what it says true, and supported?
        levels:
          9-10: Every claim, figure and citation holds, and doubt is marked.
          7-8: Small slips that mislead nobody.
          5-6: Claims with no support, or an error that a reader would act on.
          3-4: Several errors, or sources that are made up.
          1-2: Its main point is wrong.
      code_quality:
        description: Is it well written for its reader?
        levels:
          9-10: A clear order and plain words, with nothing repeated or padded.
          7-8: Mostly clear and well ordered.
          5-6: Wordy, vague or hard to find things in.
          3-4: Muddled in many places.
          1-2: No structure.
  api_response:
    instructions: *instructions
    dimensions:
      completeness: *completeness
      correctness:
        description: Are the values right for this input?
        levels:
          9-10: Every value follows from the input, and they agree with each other.
          7-8: Small slips that change no meaning.
          5-6: A value is doubtful, or the status does not fit the content.
          3-4: Values are wrong or made up.
          1-2: It answers something else.
      code_quality:
        description: Is it easy for a program to use?
        levels:
          9-10: Fitting types and consistent names and units, with nothing needless.
          7-8: Mostly consistent.
          5-6: Mixed types or units, or data buried in prose.
          3-4: Inconsistent in many places.
          1-2: No structure.
  screenshot:
    instructions: *instructions
    dimensions:
      completeness: *completeness
      correctness:
        description: Does it show the right content, in the right state?
        levels:
          9-10: Every element, text and state is as asked.
          7-8: Small differences that mislead nobody.
          5-6: An element or a state is wrong.
          3-4: Several are wrong, or an error shows.
          1-2: It shows something else.
      code_quality:
        description: Is it well laid out?
        levels:
          9-10: Aligned, evenly spaced and legible, with nothing cut off.
          7-8: Mostly tidy.
          5-6: Some overlap, clipping or poor contrast.
          3-4: Hard to read in many places.
          1-2: The layout is broken.
  test_output:
    instructions: *instructions
    dimensions:
      completeness: *completeness
      correctness:
        description: Does it show the result that was asked for?
        levels:
          9-10: The run finished with that result, and its summary agrees with its details.
          7-8: Warnings or skips that do not bear on the result.
          5-6: Skips, retries or errors that put the result in doubt.
          3-4: Another result, or a summary that its details contradict.
          1-2: The tests did not run.
      code_quality:
        description: Can a reader tell what ran, and how it ended?
        levels:
          9-10: The command, the tests and each outcome are plain.
          7-8: Mostly plain, with some noise.
          5-6: Outcomes are hard to find, or cut short.
          3-4: Garbled in many places.
          1-2: Nothing can be told from it.
qa:
  code:
    dimensions:
      domain_specific: {description: "Is it valid and idiomatic in its language?"}
  document:
    dimensions:
      correctness: {description: "Is what it says true, and supported?"}
      domain_specific: {description: "Can its reader follow it with ease?"}
  api_response:
    dimensions:
      correctness: {description: "Are the values right for this input?"}
      domain_specific: {description: "Does it conform to its schema?"}
  screenshot:
    dimensions:
      correctness: {description: "Does it show the right content, in the right state?"}
      domain_specific: {description: "Does it look as it should?"}
  test_output:
    dimensions:
      correctness: {description: "Does it show the result that was asked for?"}
      domain_specific: {description: "Did the run finish, and does its summary agree with its details?"}
