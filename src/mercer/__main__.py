"""`python -m mercer` is the `mercer` command."""

from mercer._cli.main import main

if __name__ == "__main__":
    main()
