"""Run programs that launch their own kernels, as in `kernel<<<blocks>>>(x, y)`.

`layout.py` finds the samples that the paths name, and the scenarios of each. It learns their
sources and defines from `project.py`, which follows a CMakeLists.txt with the help of
`conditions.py`. `building.py` compiles each scenario against the runtime's headers in `include/`,
and links the model of that runtime in `support/`. `commands.py` finds a sample's scripts, and
`running.py` runs them and the program in a scratch folder. `suite.py` gives the verdict, and uses
`printed.py` to understand a check that only prints.
"""
