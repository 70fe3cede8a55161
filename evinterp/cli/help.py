"""`--help` with its options under headings. typer groups them only in its boxed layout, which is slow to start."""

from typing import Any

from typer.core import TyperCommand


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:  # typer does not export these two types
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else "Other options"
                sections.setdefault(getattr(parameter, "rich_help_panel", None) or usual, []).append(record)
        for heading in sorted(sections, key=lambda heading: heading == "Other options"):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])
