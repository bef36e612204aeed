"""How a command's data is read: the columns that the user named, and those that the prompt or the task implies."""

from collections.abc import Sequence

from rlnlg.config.generation import Generation
from rlnlg.config.languages import language_code
from rlnlg.config.layers import Layer, resolve
from rlnlg.config.schema import Columns


class PromptColumns(Columns):
    """The source's columns are the prompt's fields."""


class LanguageColumns(Columns):
    """A record may have references in several languages."""

    language: str
    """The code of the one to read."""


class TranslationColumns(Columns):
    """Columns and files may also be named by their language."""

    languages: tuple[str, str]
    """The codes of the sources' language and of the outputs'."""


def columns_for(layers: Sequence[Layer], settings: Generation) -> Columns:
    """The columns to read. A prompt that has fields and no `{source}` makes those fields the source."""
    columns = resolve(Columns, layers)
    if not columns.source_column and settings.main_field() != "source":
        columns = PromptColumns(**dict(columns) | {"source_column": ",".join(settings.prompt_fields())})
    if settings.task == "translate" and settings.source_language:
        languages = language_code(settings.source_language), language_code(settings.language)
        return TranslationColumns(**dict(columns), languages=languages)
    if settings.task == "data-to-text" and type(columns) is Columns and language_code(settings.language) != "en":
        return LanguageColumns(**dict(columns), language=language_code(settings.language))
    return columns
