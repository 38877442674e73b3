"""ORM queries that are compiled once, for the path that every turn takes.

The ORM takes several times longer to build a small query than the database does to run it. Only this module
touches its compilers. Nothing here sends a model's signals.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, wraps
from operator import attrgetter
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from django.db import connections, models
from django.db.models.base import ModelState
from django.db.models.constants import OnConflict
from django.db.models.expressions import BaseExpression, RawSQL
from django.db.models.query import FlatValuesListIterable, ModelIterable
from django.db.models.sql import InsertQuery, UpdateQuery

from agents_app.models import cursors
from agents_app.models.base import alias
from agents_app.models.sql import INSERT_UNDER, PARENT_PK

P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M", bound=models.Model)

_UUID: Any = models.UUIDField()
_DATETIME: Any = models.DateTimeField()
# A value of its field's own type goes to the driver as it is.
_NATIVE_TYPES = {
    **dict.fromkeys([models.CharField, models.TextField], str),
    **dict.fromkeys([models.BigAutoField, models.BigIntegerField, models.PositiveIntegerField], int),
    models.BooleanField: bool,
}

Columns = tuple[tuple[str, Any], ...]
"""Fields' names, each with the expression that it is set to, or with `...` for a parameter."""


class _Slot(models.Expression):
    """Stands for an argument, or for a list of `length` values."""

    def __init__(self, index: int, length: int | None = None) -> None:
        super().__init__(output_field=models.Field())
        self.index, self.length = index, length

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any, ...]]:
        if self.length is None:
            return "%s", (_Parameter(self.index),)
        parameters = tuple(_Parameter(self.index + offset) for offset in range(self.length))
        return f"({', '.join(['%s'] * self.length)})", parameters


class _Parameter:
    def __init__(self, index: int) -> None:
        self.index = index


def _with_constants(using: str, sql: str, parameters: Sequence[Any]) -> tuple[str, list[int]]:
    """The statement with its constants spelled out, so that one plan can use partial indexes for all calls.

    Also gives which argument goes to each placeholder that is left.
    """
    quote = connections[using].schema_editor().quote_value
    parts = ("%s" if isinstance(p, _Parameter) else quote(p).replace("%", "%%") for p in parameters)
    return sql.replace("%%", "%%%%") % tuple(parts), [
        p.index for p in parameters if isinstance(p, _Parameter)
    ]


def _bind(order: list[int], values: Sequence[Any]) -> list[Any]:
    return [values[index] for index in order]


class _Select:
    def __init__(self, rows: Any, using: str, lock: str) -> None:
        compiler = rows.query.get_compiler(using)
        self._sql, self._parameters = _with_constants(using, *compiler.as_sql())
        if connections[using].features.has_select_for_update:
            self._sql += lock
        columns = [column for column, *_ in compiler.select[: compiler.col_count]]
        # This outlives the thread, whose connection it must not keep open. The new one never connects.
        self._compiler = rows.query.get_compiler(connection=connections.create_connection(using))
        self._converters = self._compiler.get_converters(columns)
        self._make: Callable[[Any], Any] = tuple
        if rows._iterable_class is ModelIterable:
            names = [column.target.attname for column in columns]
            self._make = lambda row: _instance(rows.model, zip(names, row, strict=True), using)
        elif rows._iterable_class is FlatValuesListIterable:
            self._make = lambda row: row[0]

    def run(self, connection: Any, values: Sequence[Any]) -> list[Any]:
        rows = cursors.fetch(connection, self._sql, _bind(self._parameters, values))
        if self._converters:
            rows = self._compiler.apply_converters(rows, self._converters)
        return list(map(self._make, rows))


def select(build: Callable[P, models.QuerySet[Any, R]]) -> Callable[P, list[R]]:
    """Turns a function that builds a queryset into one that gives its rows.

    Positional arguments become parameters, so it must not look at them. They may be strings, integers, UUIDs,
    datetimes, model instances, or lists for `__in`. Keyword arguments shape the query, which is compiled for
    each of their values. One named `lock` is also appended to it, where rows can be locked.
    """

    @lru_cache(256)
    def compiled(using: str, lengths: tuple[int | None, ...], **shape: Any) -> _Select:
        slots, index = [], 0
        for length in lengths:
            slots.append(_Slot(index, length))
            index += length or 1
        return _Select(build(*slots, **shape), using, shape.get("lock", ""))  # type: ignore[arg-type]

    @wraps(build)
    def run(*arguments: Any, **shape: Any) -> list[Any]:
        lengths: list[int | None] = []
        values: list[Any] = []
        for argument in arguments:
            if not isinstance(argument, list):
                lengths.append(None)
                values.append(argument)
            elif argument:
                lengths.append(len(items := padded(argument, argument[-1])))
                values += items
            else:
                return []
        connection = connections[using := alias()]
        values = [adapted(value, connection) for value in values]
        return compiled(using, tuple(lengths), **shape).run(connection, values)

    return run


def padded(items: list[Any], filler: Any) -> list[Any]:
    """Filled up to a power of two, so that few statements serve all lengths."""
    return items + [filler] * ((1 << (len(items) - 1).bit_length()) - len(items))


def fetch(sql: str, values: Sequence[Any]) -> list[Any]:
    """The rows of a statement from `models.sql`. It takes the values that a `select` does, but no lists."""
    connection = connections[alias()]
    return cursors.fetch(connection, sql, [adapted(value, connection) for value in values])


def adapted(value: Any, connection: Any) -> Any:
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, models.Model):
        return value._meta.pk.get_db_prep_value(value.pk, connection)
    return (_UUID if isinstance(value, UUID) else _DATETIME).get_db_prep_value(value, connection)


def update(model: type[models.Model], where: dict[str, Any], /, **fields: Any) -> int:
    """As `model.objects.filter(**where).update(**fields)`, for exact lookups on fields."""
    return update_each(model, [(where, fields)])


def update_each(model: type[models.Model], changes: Sequence[tuple[dict[str, Any], dict[str, Any]]]) -> int:
    """Many an `update`'s `where` and `fields`. Those of the same shape share a round trip."""
    connection = connections[using := alias()]
    by_shape: dict[tuple[Columns, Columns], list[list[Any]]] = {}
    for where, fields in changes:
        tests = tuple((name, None if value is None else ...) for name, value in where.items())
        by_shape.setdefault((tests, _columns(fields)), []).append([*where.values(), *fields.values()])
    count = 0
    for shape, rows in by_shape.items():
        sql, parameters, kinds = _update(using, model, *shape)
        bound = (_bind(parameters, _for_database(connection, kinds, row)) for row in rows)
        count += cursors.execute(connection, sql, *bound)
    return count


def update_in(model: type[models.Model], name: str, among: list[Any], /, **fields: Any) -> int:
    """As `model.objects.filter(name__in=among).update(**fields)`, for a list that is not empty."""
    connection, among = connections[using := alias()], padded(among, among[-1])
    sql, parameters, kinds = _update_in(using, model, name, len(among), _columns(fields))
    values = _for_database(connection, kinds, [*among, *fields.values()])
    return cursors.execute(connection, sql, _bind(parameters, values))


def new(model: type[M], /, **fields: Any) -> M:
    """As `model(**fields)`, which works out each default anew. A foreign key goes by its `_id` name."""
    names, constants, computed = _defaults(model)
    values = constants | {name: make() for name, make in computed.items() if name not in fields} | fields
    if len(values) > len(names):
        raise TypeError(f"{model.__name__} has no fields {sorted(values.keys() - names)}.")
    return _instance(model, values)


def _instance(model: type[M], values: Any, stored_in: str | None = None) -> M:
    """As unpickling does it, without `__init__` or `from_db`. Those would take longer than the statement."""
    row = model.__new__(model)
    vars(row).update(values, _state=ModelState())
    if stored_in:
        row._state.adding, row._state.db = False, stored_in
    return row


def insert(*rows: models.Model, ignore_conflicts: bool = False) -> None:
    """As `bulk_create`, for rows of one model. Only a single row gets its pk, and only if it went in."""
    if not rows:
        return
    model, connection = type(rows[0]), connections[using := alias()]
    names = _inserted_names(model)
    values = list(map(attrgetter(*names), rows))
    expressions = tuple(
        [pair for pair in zip(names, values[0], strict=True) if isinstance(pair[1], BaseExpression)]
    )
    single = len(rows) == 1
    sql, parameters, kinds = _insert(using, model, expressions, single, ignore_conflicts)
    bound = [_bind(parameters, _for_database(connection, kinds, row)) for row in values]
    if not single:
        cursors.execute(connection, sql, *bound)
    elif inserted := cursors.fetch(connection, sql, *bound):
        [(rows[0].pk,)] = inserted
        rows[0]._state.adding, rows[0]._state.db = False, using
        for name, _ in expressions:  # Its value is read when it is first asked for.
            delattr(rows[0], name)


def insert_under(
    key: str,
    parent: Callable[..., Any],
    arguments: Sequence[str],
    model: type[M],
    fields: dict[str, Any],
    /,
    **shape: Any,
) -> M | None:
    """Insert a row whose `key` is the pk that `parent(*arguments, model=model, **shape)` finds.

    Gives None if that finds none, or if the row conflicts with another.
    """
    connection = connections[using := alias()]
    names, constants, computed = _defaults(model)
    given = {name: make() for name, make in computed.items() if name not in fields} | fields
    sql, parameters, kinds = _insert_under(
        using, key, parent, len(arguments), model, _columns(given), **shape
    )
    values = [*arguments, *_for_database(connection, kinds, list(given.values()))]
    if not (inserted := cursors.fetch(connection, sql, _bind(parameters, values))):
        return None
    known = {name: v for name, v in (constants | given).items() if not isinstance(v, BaseExpression)}
    known[names[0]], known[key] = inserted[0]
    return _instance(model, known, using)


@lru_cache
def _defaults(model: Any) -> tuple[list[str], dict[str, Any], dict[str, Callable[[], Any]]]:
    """The fields' names with the pk's first, the constant defaults, and those that are computed."""
    fields = model._meta.concrete_fields
    computed = {
        field.attname: field.default for field in fields if callable(field.default) and field.has_default()
    }
    constants = {field.attname: field.get_default() for field in fields if field.attname not in computed}
    return [field.attname for field in fields], constants, computed


@lru_cache(256)
def _insert_under(
    using: str, key: str, parent: Callable[..., Any], count: int, model: Any, columns: Columns, **shape: Any
) -> tuple[str, list[int], list[Any]]:
    fields = [model._meta.get_field(name) for name in _inserted_names(model)]
    # Unlike VALUES, a SELECT cannot say DEFAULT.
    defaults = {f.attname: f.db_default for f in fields if f.has_db_default() and not f.has_default()}
    query = InsertQuery(model)
    query.insert_values(
        fields, [model(**defaults | _with_slots(columns, count) | {key: RawSQL(PARENT_PK, ())})]
    )
    [(insert, parameters)] = query.get_compiler(using).as_sql()
    into, _, values = insert.partition(" VALUES ")
    rows = parent(*map(_Slot, range(count)), model=model, **shape)
    select, more = rows.query.get_compiler(using).as_sql()
    sql = INSERT_UNDER.format(into=into, values=values[1:-1], parent=select, key=key)
    return *_with_constants(using, sql, [*parameters, *more]), _kinds(model, columns)


def _columns(fields: dict[str, Any]) -> Columns:
    return tuple(
        (name, value if isinstance(value, BaseExpression) else ...) for name, value in fields.items()
    )


def _for_database(connection: Any, kinds: list[Any], values: Sequence[Any]) -> list[Any]:
    return [
        value
        if value is None or field is None or type(value) is native
        else field.get_db_prep_save(value, connection)
        for (field, native), value in zip(kinds, values, strict=True)
    ]


def _with_slots(columns: Columns, first: int = 0) -> dict[str, Any]:
    return {name: _Slot(i) if value is ... else value for i, (name, value) in enumerate(columns, first)}


def _kinds(model: Any, columns: Columns) -> list[Any]:
    """Each parameter's field, with the type of value that needs no conversion for it."""
    fields = (model._meta.get_field(name) if value is ... else None for name, value in columns)
    return [(field, _NATIVE_TYPES.get(type(getattr(field, "target_field", field)))) for field in fields]


@lru_cache(256)
def _update(using: str, model: Any, tests: Columns, columns: Columns) -> tuple[str, list[int], list[Any]]:
    rows = model._base_manager.filter(**{name: v for name, v in _with_slots(tests).items() if v is not None})
    if nulls := {name: None for name, value in tests if value is None}:
        # Opaque, or a plan may look for the row among all those that have a null in an indexed column.
        rows = rows.filter(models.Case(models.When(**nulls, then=True), default=False))
    return *_compiled_update(using, rows, columns, len(tests)), _kinds(model, tests + columns)


@lru_cache(256)
def _update_in(
    using: str, model: Any, name: str, length: int, columns: Columns
) -> tuple[str, list[int], list[Any]]:
    rows = model._base_manager.filter(**{f"{name}__in": _Slot(0, length)})
    return *_compiled_update(using, rows, columns, length), _kinds(model, ((name, ...),) * length + columns)


def _compiled_update(using: str, rows: Any, columns: Columns, first_slot: int) -> tuple[str, list[int]]:
    query = rows.query.chain(UpdateQuery)
    query.add_update_values(_with_slots(columns, first_slot))
    return _with_constants(using, *query.get_compiler(using).as_sql())


@lru_cache
def _inserted_names(model: Any) -> list[str]:
    return [field.attname for field in model._meta.concrete_fields if not field.primary_key]


@lru_cache(256)
def _insert(
    using: str, model: Any, expressions: Columns, single: bool, ignore_conflicts: bool
) -> tuple[str, list[int], list[Any]]:
    columns = _columns(dict.fromkeys(_inserted_names(model)) | dict(expressions))
    query = InsertQuery(model, on_conflict=OnConflict.IGNORE if ignore_conflicts else None)
    query.insert_values([model._meta.get_field(name) for name, _ in columns], [model(**_with_slots(columns))])
    compiler: Any = query.get_compiler(using)
    compiler.returning_fields = [model._meta.pk] if single else None
    [(sql, parameters)] = compiler.as_sql()
    return *_with_constants(using, sql, parameters), _kinds(model, columns)
