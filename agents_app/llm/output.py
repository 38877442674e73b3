"""An `output_type`: how a model is asked for it, and how its answer is validated and stored."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, Union

from pydantic import TypeAdapter, ValidationError, create_model
from pydantic_ai import ModelRetry
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import NativeOutput, OutputObjectDefinition, PromptedOutput
from pydantic_ai.tools import GenerateToolJsonSchema

from agents_app.exceptions import InvalidOutput
from agents_app.llm.providers import members
from agents_app.wire.text import dumps

WRAPPER = "response"
"""Providers take only schemas of objects, so any other value is asked for under this key."""
MAX_PROBLEMS = 20


class OutputType:
    def __init__(self, declared: Any) -> None:
        self._marker = marker = declared if isinstance(declared, NativeOutput | PromptedOutput) else None
        wanted: Any = marker.outputs if marker else declared
        if isinstance(wanted, list | tuple):
            wanted = Union[tuple(wanted)]  # noqa: UP007
        self._adapter = self._answer = TypeAdapter[Any](wanted)
        schema = self._answer.json_schema(schema_generator=GenerateToolJsonSchema)
        if schema.get("type") != "object":
            fields: dict[str, Any] = {WRAPPER: (wanted, ...)}
            self._answer = TypeAdapter(create_model("Answer", **fields))
            schema = self._answer.json_schema(schema_generator=GenerateToolJsonSchema)
        self.definition = OutputObjectDefinition(
            json_schema=schema,
            name=marker.name if marker else None,
            description=marker.description if marker else None,
            strict=marker.strict if isinstance(marker, NativeOutput) else None,
        )

    def ask_for(self, parameters: ModelRequestParameters, model: Model) -> ModelRequestParameters:
        # Some servers refuse a schema beside tools, and others then never call one.
        native = not (parameters.function_tools or parameters.native_tools) and all(
            member.profile.get("supports_json_schema_output") for member in members(model)
        )
        if self._marker:
            native = isinstance(self._marker, NativeOutput)
        return replace(
            parameters,
            output_mode="native" if native else "prompted",
            output_object=self.definition,
            prompted_output_template=self._marker.template if self._marker else None,
        )

    def validate(self, answer: str) -> Any:
        """The value in a model's answer, which may have a code fence or a remark around it."""
        try:
            value = self._answer.validate_json(answer[answer.find("{") : answer.rfind("}") + 1] or answer)
        except ValidationError as error:
            problems = error.errors(include_url=False)[:MAX_PROBLEMS]
            lines = (f"{'.'.join(map(str, each['loc'])) or 'The answer'}: {each['msg']}" for each in problems)
            raise InvalidOutput("\n".join(lines)) from None
        except ModelRetry as retry:
            raise InvalidOutput(retry.message) from None
        return value if self._answer is self._adapter else getattr(value, WRAPPER)

    # By field name both ways, since a field's alias for reading may differ from that for writing.

    def dump(self, value: Any) -> Any:
        return self._adapter.dump_python(value, mode="json", by_alias=False, round_trip=True)

    def load(self, stored: Any) -> Any:
        return self._adapter.validate_json(dumps(stored), by_alias=False, by_name=True)


def output_type_for(declared: Any) -> OutputType:
    with suppress(TypeError):  # It cannot be hashed.
        return _cached(tuple(declared) if isinstance(declared, list) else declared)
    return OutputType(declared)


_cached = lru_cache(maxsize=256)(OutputType)
