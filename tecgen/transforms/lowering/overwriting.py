"""Makes sure that nothing is left to read a tensor once an update could overwrite it."""

from tecgen.ir import graph, versions
from tecgen.ir.graph import Compute, Node, Program
from tecgen.ir.updates import Update


def read_before_writing(program: Program) -> Program:
    """Fusion has moved some reads behind the write, or into it. They get their own stages again."""
    late: dict[Compute, tuple[set[Node], bool]] = {}
    spent: set[Node] = set()
    for step in versions.readers_first(program.steps):
        own = versions.overwritten(step)
        spent.update(own.values())
        for number, node in enumerate(graph.expressions(step)):
            if number not in own and (read := spent.intersection(x.tensor for x in node.loads)):
                late[node] = read, isinstance(step, Update)
    if not late:
        return program

    def rule(old: Compute, new: Compute) -> Compute:
        if old not in late:
            return new
        read, always = late[old]
        return versions.with_reads_apart(new, {moved.get(x, x) for x in read}, always)

    moved: dict[Node, Node] = {}
    return program.rebuilt(program.steps, moved, rule)
