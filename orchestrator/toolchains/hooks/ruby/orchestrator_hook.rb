# Ruby loads this as it starts. It waits for RSpec or Minitest, and writes the records that pipes.py describes.
# It requires nothing, since Bundler refuses a gem that was loaded in another version than the project's.
module OrchestratorHook
  MESSAGE_LIMIT = 3000
  # Read now, since a test may empty the environment.
  PIPE, TOP = ENV.values_at("ORCHESTRATOR_RESULTS", "ORCHESTRATOR_TOP")
  LISTING = ENV.fetch("ORCHESTRATOR_OMITTED", "")
  OMITTED = File.file?(LISTING) ? File.read(LISTING, encoding: "UTF-8").split("\n") : []
  PID = Process.pid

  class Records
    def initialize(runner)
      @runner, @pipe, @run, @running = runner, nil, nil, false
    end

    def tell(event, path, titles = [], message = "")
      file = path ? File.expand_path(path) : ""
      file = file.start_with?("#{TOP}/") ? file.delete_prefix("#{TOP}/") : ""
      id = [file, *titles].map { |part| text(part) }.reject(&:empty?).join("::")
      write(event: event, id: id.empty? ? @runner : id, file: file, message: text(message)[0, MESSAGE_LIMIT])
    end

    # Whether the gate asks for this file to be left out. The caller must then do so.
    def omits?(path)
      return false unless path && OMITTED.include?(File.expand_path(path).delete_prefix("#{TOP}/"))
      tell("omitted", path)
      true
    end

    def start
      write(event: "start", id: @run = Random.urandom(8).unpack1("H*")) unless @run
    end

    def waiting?
      @run && !@running
    end

    # An exception leaves the run without its end record.
    def running
      return yield if @running
      start
      @running, ENV["ORCHESTRATOR_IN_TEST"] = true, "1"
      status = yield
      write(event: "end", id: @run)
      @run, @running, ENV["ORCHESTRATOR_IN_TEST"] = nil, false, nil
      status
    end

    private

    def text(value)
      value.to_s.dup.force_encoding("UTF-8").scrub
    end

    def write(record)
      pairs = record.merge(runner: @runner).map do |key, value|
        %("#{key}":"#{text(value).gsub(/["\\\x00-\x1f]/) { |character| format('\u%04x', character.ord) }}")
      end
      @pipe ||= IO.new(IO.sysopen(PIPE, "w"), "wb") # not File, which tests often replace
      @pipe.syswrite("{#{pairs.join(',')}}\n")
    end
  end

  MINITEST, RSPEC = Records.new("minitest"), Records.new("rspec")

  def self.describe(error)
    own_frames = (error.backtrace || []).select { |frame| frame.start_with?(TOP, "./") }
    ["#{error.class}: #{error.message}".b, *own_frames.first(5).map(&:b)].join("\n")
  end

  module MinitestRun
    def autorun(*)
      MINITEST.start
      super
    end

    def run(*)
      Minitest::Runnable.runnables.each { |suite| suite.singleton_class.prepend(MinitestMethods) } if OMITTED.any?
      MINITEST.running { super }
    end
  end

  module MinitestMethods
    def runnable_methods
      super.reject { |name| MINITEST.omits?(instance_method(name).source_location&.first) }
    end
  end

  # Minitest goes on to its report after an interrupt, which is also how Rails stops at the first failure.
  module MinitestSuite
    %i[run run_suite].each do |name| # Minitest 6 has the second name
      define_method(name) do |*arguments|
        super(*arguments)
      rescue Interrupt
        MINITEST.tell("unfinished", nil)
        raise
      end
    end
  end

  module MinitestReporter
    class << self
      attr_accessor :outermost
    end

    def start
      MinitestReporter.outermost ||= self
      super
    end

    def record(result)
      if equal?(MinitestReporter.outermost)
        event = result.skipped? ? "skipped" : result.passed? ? "passed" : "failed"
        title = result.name.sub(/\Atest_\d{4}_/, "") # a spec's number, which any test above it would change
        MINITEST.tell(event, result.source_location&.first, [result.klass, title], result.failure&.message)
      end
      super
    end
  end

  module RSpecRunner
    def run(*)
      RSPEC.running { super }
    end

    def run_specs(groups)
      super(groups.reject { |group| RSPEC.omits?(group.metadata[:rerun_file_path]) })
    end
  end

  module RSpecReporter
    def example_finished(example)
      result = example.execution_result
      event = result.status == :pending || RSpec.configuration.dry_run? ? "skipped" : result.status
      # An example with no title is given one from what it happened to compare, so that is left out.
      titles = [*example.example_group.parent_groups.reverse.map(&:description), *example.metadata[:description_args]]
      message = result.exception && OrchestratorHook.describe(result.exception)
      RSPEC.tell(event, example.metadata[:rerun_file_path], titles, message)
      super
    end

    def notify_non_example_exception(error, context)
      file = context[/loading (.+?)(\.$| an `exit`)/, 1]
      RSPEC.tell("unloaded", file, file ? [] : ["errors outside the tests"], OrchestratorHook.describe(error))
      super
    end

    def fail_fast_limit_met?
      false
    end

    def finish
      RSPEC.tell("unfinished", nil) if RSpec.world.wants_to_quit && !RSpec.world.non_example_failure
      super
    end
  end

  def self.attach(defined)
    case Module.instance_method(:name).bind(defined).call
    when "Minitest::CompositeReporter"
      defined.prepend(MinitestReporter)
      Minitest.singleton_class.prepend(MinitestRun)
      Minitest::Runnable.singleton_class.prepend(MinitestSuite)
    when "RSpec::Core::Runner" then defined.prepend(RSpecRunner)
    when "RSpec::Core::Reporter" then defined.prepend(RSpecReporter)
    end
  end

  # Minitest runs as the program ends, and not at all if a file did not load.
  def self.tell_of_loading(error)
    return unless error && Process.pid == PID && MINITEST.waiting?
    error = error.cause || error if error.is_a?(SystemExit)
    MINITEST.running { MINITEST.tell("unloaded", nil, [], describe(error)) }
  end

  if PIPE && !ENV["PYTEST_CURRENT_TEST"] && !ENV["ORCHESTRATOR_IN_TEST"]
    TracePoint.trace(:end) { |point| attach(point.self) }
    at_exit { tell_of_loading($!) }
  end
end
