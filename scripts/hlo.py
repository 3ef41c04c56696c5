"""Count kernel launches and atomic operations in a program that XLA has compiled for a GPU."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# These name or rearrange buffers, and launch nothing.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
FREE |= {"after-all", "add-dependency", "async-done", "copy-done", "fusion-done"}
SUB_WORD = {"pred", "s8", "u8", "s16", "u16", "f16", "bf16"}
WRAPPERS = {"numerics.py", "loops.py", "execution.py", "gpu_compile.py"}  # they locate nothing
INSTRUCTION = re.compile(r"  (?:ROOT )?%\S+ = \(*(\w*).*? ([a-z][a-z\d-]*)\((.*)")


class Instruction(NamedTuple):
    dtype: str
    opcode: str
    rest: str

    def callees(self, *roles: str) -> list[str]:
        lists = re.findall(rf"\b(?:{'|'.join(roles)})=(%[\w.-]+|{{[^}}]*}})", self.rest)
        return re.findall(r"%([\w.-]+)", " ".join(lists))


class Loop(NamedTuple):
    turns: int | None  # None if the data decide
    launches: int  # in each turn
    place: str


class Atomic(NamedTuple):
    # A float sum depends on the order of its terms. A sub-word update is a compare-and-swap loop.
    kind: str
    place: str


class Module:
    """The optimised HLO, as text. A call to a library, such as cuSOLVER, counts as one launch."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._computations: dict[str, list[Instruction]] = {}
        for entry, name, body in re.findall(r"^(ENTRY )?%(\S+) .*{\n((?:  .*\n)*)}", text, re.M):
            found = map(INSTRUCTION.match, body.splitlines())
            self._computations[name] = [Instruction(*each.groups()) for each in found if each]
            if entry:
                self._entry = name

    def launches(self) -> int:
        """With each loop's turns multiplied in, and the dearest branch of each choice."""
        return self._launches(self._entry)

    def loops(self) -> Iterator[Loop]:
        for each in self._instructions("while"):
            yield self._loop(each)

    def atomics(self) -> Iterator[Atomic]:
        """Scatters that combine values at places that may repeat."""
        for each in self._instructions("scatter"):
            steps = {step.opcode for step in self._computations[each.callees("to_apply")[0]]}
            if "unique_indices=true" in each.rest or steps <= FREE:
                continue
            if each.dtype.startswith(("f", "bf", "c")) and steps & {"add", "subtract", "multiply"}:
                yield Atomic("float", self._place(each))
            else:
                yield Atomic("sub-word" if each.dtype in SUB_WORD else "other", self._place(each))

    def _instructions(self, opcode: str) -> Iterator[Instruction]:
        return (e for body in self._computations.values() for e in body if e.opcode == opcode)

    def _launches(self, computation: str) -> int:
        total = 0
        for each in self._computations[computation]:
            if each.opcode == "while":
                turns, launches, _ = self._loop(each)
                total += launches * (1 if turns is None else turns)
            elif each.opcode == "conditional":
                total += max(map(self._launches, each.callees(r"\w+_computations?")))
            elif each.opcode == "call":
                total += self._launches(each.callees("to_apply")[0])
            else:
                total += each.opcode not in FREE
        return total

    def _loop(self, loop: Instruction) -> Loop:
        known = re.search(r'"known_trip_count":{"n":"(\d+)"', loop.rest)
        parts = loop.callees("body") if known else loop.callees("body", "condition")
        turns = int(known[1]) if known else None
        return Loop(turns, sum(map(self._launches, parts)), self._place(loop))

    def _place(self, instruction: Instruction) -> str:
        """The innermost line of Python that made the instruction."""
        found = re.search(r"stack_frame_id=(\d+)", instruction.rest)
        frame = int(found[1]) if found else 0
        while frame > 0:
            location, parent = map(int, re.findall(r"\d+", self._row("StackFrames", frame)))
            file, _, line, *_ = re.findall(r"\d+", self._row("FileLocations", location))
            path = Path(self._row("FileNames", int(file)).strip('"'))
            if path.name not in WRAPPERS:
                return f"{path.parent.name}/{path.name}:{line}"
            frame = min(parent, frame) - 1  # XLA prints a parent's number plus one
        named = re.search(r'op_name="([^"]*)"', instruction.rest)
        return named[1][-60:] if named else "made by the compiler"

    def _row(self, table: str, number: int) -> str:
        start = self._text.index(f"\n{number} ", self._text.index(f"\n{table}\n")) + 1
        return self._text[start : self._text.index("\n", start)].partition(" ")[2]
