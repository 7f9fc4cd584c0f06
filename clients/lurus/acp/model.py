"""`/model NAME`, since an editor's picker offers only the models that a provider lists."""

from lurus.acp.session import EditorSession, OwnCommand


async def _model(session: EditorSession, name: str) -> str:
    if name:
        await session.ensure_open()  # so that a bad name is refused now
        await session.choose("model", name)
    return f"The model is {session.settings.values['model']}."


MODEL = OwnCommand(_model, "Choose a model, also one that is not listed", "[PROVIDER/NAME]")
