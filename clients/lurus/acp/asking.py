"""Puts the daemon's approvals, questions and buffer requests to the editor, and sends answers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lurus.acp import calls, questions
from lurus.acp.buffers import EditorBuffers
from lurus.acp.editor import Answer, Editor, Json, resolve
from lurus.acp.link import Link
from lurus.acp.view import View
from lurus_protocol.errors import LurusError

if TYPE_CHECKING:
    from lurus.client.core import Question
    from lurus_protocol.common import Decision
    from lurus_protocol.events import ApprovalRequest, BufferRequest

_KEPT_BUFFER_SECONDS = 25  # after 30, a kept session detaches us


class Asking:
    """What one session asks of the editor.

    A request that fails, or comes back with no choice, counts as a no. In a kept session it stays
    open instead: an editor that is going answers in just that way, and another client may come.
    """

    def __init__(
        self, editor: Editor, link: Link, view: View, buffers: EditorBuffers, session_id: str
    ) -> None:
        self._editor, self._link, self._view, self._buffers = editor, link, view, buffers
        self._id = session_id
        self._expected: set[Answer] = set()
        self._left_open: list[Question] = []
        self.cancels = 0

    def expect(self, question: Question | None = None) -> Answer:
        """Return an answer that is withdrawn by `withdraw`, or when `question` closes."""
        answer = Answer()
        self._expected.add(answer)
        answer.add_done_callback(self._expected.discard)
        if question:
            self._link.connection.core.questions.when_closed(question, lambda: resolve(answer))
        return answer

    def ask(self, question: Question) -> None:
        answer = self.expect(question)
        if not answer.done():
            self._link.tasks.start_soon(self._relay, question, answer, self.cancels)

    def ask_again(self) -> None:
        """Ask what was left open, since a new prompt would wait behind it."""
        while self._left_open:
            self.ask(self._left_open.pop(0))

    def withdraw(self) -> None:
        for answer in self._expected:
            resolve(answer)

    def cancel(self) -> None:
        """Withdraw every request, and send the daemon no answer to them."""
        self.cancels += 1
        self.withdraw()

    async def _relay(self, question: Question, answer: Answer, cancels: int) -> None:
        fields: Json
        if question["type"] == "approval_request":
            choice: str | None = await self._approve(question, answer)
            fields, about = {"decision": choice or "deny"}, question["summary"]
        elif question["type"] == "question_request":
            choice = await questions.ask(self._editor, self._view, question, answer)
            fields, about = {"answer": choice or ""}, question["question"]
        else:
            assert question["type"] == "buffer_request"
            fields, choice, about = await self._read_buffer(question, answer), "", ""
        connection = self._link.connection
        if self.cancels != cancels:
            return
        if choice is not None or not self._link.is_kept(self._id):
            connection.answer(question, fields)
        elif connection.core.questions.is_open(question):
            self._left_open.append(question)
            remedy = f"Answer it with `lurus attach {self._id}`, or cancel the prompt."
            self._view.warn(f'This still waits for an answer: "{about}". {remedy}')

    async def _approve(self, request: ApprovalRequest, answer: Answer) -> Decision | None:
        diff, value = None, self._link.value
        if "after" in request:
            try:
                before = await value(request["before"]) if "before" in request else None
                diff = calls.diff(request["path"], before, await value(request["after"]))
            except LurusError:  # the handles went with the request, or with the daemon
                return None
        return None if answer.done() else await self._view.ask(request, answer, diff)

    async def _read_buffer(self, request: BufferRequest, answer: Answer) -> Json:
        seconds = _KEPT_BUFFER_SECONDS if self._link.is_kept(self._id) else None
        text = await self._buffers.unsaved_text(request, answer, seconds)
        return {} if text is None else {"text": text}
