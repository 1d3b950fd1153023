"""The local web app: pages made on the server, and one script that keeps them live."""
