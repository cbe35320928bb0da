"""A job for the compiling process, which must not import the interpreter's set-up."""

from codegen.harness.warm import Job


class Turned(Job):
    """Its matrices lie in memory by columns."""

    def blanks(self, fp8, device="meta"):
        return [x.mT.contiguous().mT for x in super().blanks(fp8, device)]
