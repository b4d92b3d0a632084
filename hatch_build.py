"""Compiles the kernels when the package is built, so that a first run need not."""

import sys

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version, build_data):
        sys.path.insert(0, self.root)
        from streambnc._kernels.cache import BUILT_IN
        from streambnc._kernels.preparing import prepare_all

        files = prepare_all() or ()
        # An editable install finds them where they are.
        for file in () if version == "editable" else files:
            build_data["force_include"][str(file)] = f"streambnc/_kernels/{BUILT_IN.name}/{file.name}"
