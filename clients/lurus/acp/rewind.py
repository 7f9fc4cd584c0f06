"""`/rewind` and `/undo`, for which ACP has no request. The preview comes as a permission."""

from lurus.acp import calls
from lurus.acp.session import EditorSession
from lurus.shared import rewinding
from lurus.shared.rewinding import Fields, Preview, Verdict

_STILL_SHOWN = "The editor still shows those messages, but the model no longer sees them."


async def rewind(session: EditorSession, argument: str) -> str:
    await session.ensure_open()
    if argument:
        return await _take_back(session, rewinding.parse_command("rewind", argument))
    request = {"type": "session_history", "sessionId": session.id}
    rows = [
        f"/rewind {event['promptNumber']}: {rewinding.abridged(event['text'])}"
        for event in await session.link.connection.paged(request, "events")
        if event["type"] == "user_message" and not event["steer"]
    ]
    return "\n\n".join(rows) or "There is no prompt to take back."


async def undo(session: EditorSession, argument: str) -> str:
    await session.ensure_open()
    if argument != "list":
        return await _take_back(session, rewinding.parse_command("undo", argument))
    entries = (await session.request("undo_list"))["entries"]
    rows = [f"/undo {each['undoNumber']}: {rewinding.describe_entry(each)}" for each in entries]
    return "\n\n".join(rows) or rewinding.NOTHING_TO_UNDO


async def _take_back(session: EditorSession, fields: Fields) -> str:
    answer = session.expect()  # from now on, so that a cancel during the preview counts

    async def ask(preview: Preview) -> Verdict:
        lines = preview.lines()
        if preview.can_force:  # it is no option, since an editor may choose one unasked
            lines.append("To force it, send the command again with `force` at its end.")
        content = calls.plain("\n\n".join(lines))
        agrees = not answer.done() and await session.view.confirm(
            preview.question, content, "Take it back", answer
        )
        return "yes" if agrees else "no"

    rewound, report = await rewinding.rewind_in_chat(
        session.request, fields, ask, is_kept=session.is_kept
    )
    if rewound:
        session.view.show_usage(dict(rewound))
        if "undone" not in rewound:
            report.append(_STILL_SHOWN)
    return "\n\n".join(report)
