"""`python -m codegen` is `gencode`."""

from codegen.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
