"""Boolean formulas, and Z3.

A formula is a number, and its negation is the negative. Equal formulas get the same number, so the
thousandth rule of a familiar shape costs one look-up and no call to the solver.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from nacre._policy.grammar import Glob
from nacre._prover.budget import Budget
from nacre._prover.classes import Language, classes
from nacre._prover.findings import GiveUp, Undecided

Formula = int
Model = frozenset[Formula]  # the variables that are true
TRUE, FALSE = 1, -1
T = TypeVar("T")


class Logic:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._numbers: dict[Hashable, Formula] = {}
        self._parts: list[frozenset[Formula]] = [frozenset()] * 2  # a variable has none
        self._answers: dict[Formula, Model | None] = {TRUE: frozenset(), FALSE: None}
        self._classes: dict[Hashable, dict[str, frozenset[int]]] = {}
        self._bags: dict[Hashable, Bag] = {}

    def _number(self, key: Hashable, parts: frozenset[Formula]) -> Formula:
        if key not in self._numbers:
            self.budget.keep(3 + len(parts) // 2)
            self._numbers[key] = len(self._parts)
            self._parts.append(parts)
        return self._numbers[key]

    def variable(self, *name: Hashable) -> Formula:
        return self._number(name, frozenset())

    def all(self, *formulas: Formula) -> Formula:
        parts = frozenset(formulas) - {TRUE}
        if FALSE in parts or not parts.isdisjoint([-part for part in parts]):
            return FALSE
        return self._number(parts, parts) if len(parts) > 1 else next(iter(parts), TRUE)

    def any(self, formulas: Iterable[Formula]) -> Formula:
        return -self.all(*[-formula for formula in formulas])

    def first(self, options: Iterable[tuple[T, Formula]]) -> Iterator[tuple[T, Formula]]:
        """Each option that can be the first to hold, with the formula that says it is."""
        earlier, seen = FALSE, set()
        for option, holds in options:
            if holds not in seen and earlier != TRUE:
                seen.add(holds)
                yield option, self.all(holds, -earlier)
                earlier = self.any((earlier, holds))

    def classes(self, globs: Iterable[Glob], language: Language) -> dict[str, frozenset[int]]:
        key = tuple(globs), id(language)
        if key not in self._classes:
            self._classes[key] = classes(key[0], language, self.budget)
        return self._classes[key]

    def bag(self, name: Hashable, globs: Iterable[Glob], language: Language) -> "Bag":
        key = name, tuple(dict.fromkeys(globs))
        if key not in self._bags:
            self._bags[key] = Bag(self, len(self._bags), key[1], language)
        return self._bags[key]

    def solve(self, formula: Formula) -> Model | None:
        """A model in which no one variable is true needlessly, if there is any."""
        if formula not in self._answers:
            import z3  # only here, so that a server can import the prover's names without it

            try:
                self._answers[formula] = self._solve(formula)
            except z3.Z3Exception as error:
                self._give_up(str(error))
        return self._answers[formula]

    @cached_property
    def _context(self) -> Any:
        import z3

        return z3.Context()  # serves one thread at a time

    def close(self) -> None:
        """Frees Z3's memory now, and on this thread."""
        vars(self).pop("_context", None)

    def _solve(self, formula: Formula) -> Model | None:
        import z3

        order = self._below(formula)
        solver = z3.SolverFor("QF_FD", ctx=self._context)
        solver.set(
            ctrl_c=False,
            timeout=min(int(self.budget.left() * 1000) + 1, 2**32 - 1),
            # Z3 counts the memory of the whole process, other threads' included.
            max_memory=(z3.Z3_get_estimated_alloc_size() >> 20) + self.budget.memory_mib,
        )
        solver.from_string(self._clauses(formula, order))
        answer = solver.check()
        if answer == z3.unknown:
            self._give_up(solver.reason_unknown())
        if answer != z3.sat:
            return None
        model = solver.model()
        variables = ((at, number) for at, number in enumerate(order, 1) if not self._parts[number])
        found = {n for at, n in variables if z3.is_true(model[z3.Bool(at, self._context)])}
        for variable in sorted(found, reverse=True):
            self.budget.left()
            if self._holds(formula, order, found - {variable}):
                found.remove(variable)
        return frozenset(found)

    def _clauses(self, formula: Formula, order: Sequence[Formula]) -> str:
        """As DIMACS. Given nested terms, Z3 would flatten them, and so undo all the sharing."""
        names = {sign * n: sign * at for at, n in enumerate(order, 1) for sign in (1, -1)}
        clauses = [f"{names[formula]} 0\n"]
        for number in order:
            if parts := [names[part] for part in sorted(self._parts[number])]:
                clauses += [f"{names[-number]} {part} 0\n" for part in parts]
                clauses.append(f"{names[number]} {' '.join(str(-part) for part in parts)} 0\n")
        return f"p cnf {len(order)} {len(clauses)}\n{''.join(clauses)}"

    def _give_up(self, cause: str) -> None:
        if "memory" in cause:
            self.budget.out_of_memory()
        if cause in ("timeout", "canceled"):
            self.budget.out_of_time()
        raise GiveUp(Undecided("inconclusive", "solver_unknown", f"Z3 gave no answer: {cause}"))

    def _below(self, formula: Formula) -> list[Formula]:
        """A formula's parts at any depth, each after its own."""
        seen, pending = set(), [abs(formula)]
        while pending:
            if (number := pending.pop()) not in seen:
                seen.add(number)
                pending += map(abs, self._parts[number])
        return sorted(seen)

    def _holds(self, formula: Formula, order: Sequence[Formula], variables: set[Formula]) -> bool:
        true = set[Formula]()
        for number in order:
            parts = self._parts[number]
            true.add(number if (parts <= true if parts else number in variables) else -number)
        return formula in true


class Bag:
    """Any set of texts of one language: a variable for each class says whether it has one."""

    def __init__(self, logic: Logic, name: int, globs: Sequence[Glob], language: Language) -> None:
        self._logic = logic
        found = logic.classes(globs, language)
        self._texts = {logic.variable("bag", name, text): text for text in found}
        self._variables = list(self._texts)
        masks = [0] * len(globs)
        for at, matched in enumerate(found.values()):
            for position in matched:
                masks[position] |= 1 << at
        self._masks = dict(zip(globs, masks, strict=True))
        self._known: dict[tuple[int, int, int], Formula] = {}
        self.filled = self._within(-1, 0, len(found))

    def some(self, *globs: Glob) -> Formula:
        """One of the texts matches one of the globs."""
        return self._within(self._mask(globs), 0, len(self._texts))

    def only(self, *globs: Glob) -> Formula:
        """There is a text, and each matches one of the globs."""
        return self._logic.all(self.filled, -self._within(~self._mask(globs), 0, len(self._texts)))

    def texts(self, model: Model) -> list[str]:
        return [self._texts[variable] for variable in sorted(model & self._texts.keys())]

    def _mask(self, globs: Iterable[Glob]) -> int:
        mask = 0
        for glob in globs:
            mask |= self._masks[glob]
        return mask

    def _within(self, mask: int, start: int, count: int) -> Formula:
        """Halving lets "any class but these few" share most of its parts with others like it."""
        mask &= (1 << count) - 1
        if not mask or count == 1:
            return self._variables[start] if mask else FALSE
        key, half = (mask, start, count), count // 2
        if key not in self._known:
            low = self._within(mask, start, half)
            high = self._within(mask >> half, start + half, count - half)
            self._known[key] = self._logic.any((low, high))
        return self._known[key]
