"""A terminal for the browser. It is emulated here, so the page gets styled text and never an escape sequence."""

import asyncio
from contextlib import suppress
from itertools import groupby
from typing import Any

import msgspec
from pyghostty import Terminal, ffi, lib
from starlette.websockets import WebSocket, WebSocketDisconnect

FLAGS = ("bold", "italic", "faint", "inverse", "invisible", "strikethrough", "underline")
MODES = {"arrows": 1, "paste": 2004, "mouse": 1006}
CURSOR_SHOWN, MID_FRAME = 25, 2026
FRAME_S = 0.015
# Text, foreground, background, flags, and the width in cells. A colour is CSS, or one of the first 16 by number.
Run = tuple[str, str | int | None, str | int | None, str, int]


class ScreenSocket(WebSocket):
    """Takes what a terminal's relay sends, and sends on the changes of the screen, a frame at a time."""

    def __init__(self, socket: WebSocket) -> None:
        super().__init__(socket.scope, socket.receive, socket.send)
        self._screen, self._unpainted = Screen(), False
        self._painting: asyncio.Future[None] | None = None

    async def send_text(self, data: str) -> None:
        status = msgspec.json.decode(data)
        self._screen.terminal.resize(status["columns"], status["rows"])
        await super().send_text(data)
        await self.send_bytes(b"")

    async def send_bytes(self, data: bytes) -> None:
        self._screen.terminal.feed(data)
        self._unpainted = True
        if not self._painting or self._painting.done():
            self._painting = asyncio.ensure_future(self._paint())

    async def _paint(self) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # the page has gone
            while self._unpainted:
                await asyncio.sleep(FRAME_S)
                if self._screen.terminal.mode(MID_FRAME):
                    await asyncio.sleep(FRAME_S)
                self._unpainted = False
                await super().send_text(msgspec.json.encode(self._screen.changes()).decode())


class Screen:
    def __init__(self) -> None:
        self.terminal = Terminal(scrollback=0)
        self._state = _owned("RenderState", "render_state")
        self._rows = _owned("RenderStateRowIterator", "render_state_row_iterator")
        self._cells = _owned("RenderStateRowCells", "render_state_row_cells")
        self._palette = ffi.new("GhosttyColorRgb[256]")
        lib.ghostty_color_palette_default(self._palette)

    def changes(self) -> dict[str, Any]:
        """The rows that changed since the last call, the size, the cursor, and the modes that decide what keys send."""
        terminal, state = self.terminal, self._state[0]
        lib.ghostty_render_state_update(state, terminal._t[0])
        lib.ghostty_render_state_get(state, lib.GHOSTTY_RENDER_STATE_DATA_ROW_ITERATOR, self._rows)
        lines, number = [], ffi.new("uint16_t*")
        while lib.ghostty_render_state_row_iterator_next_dirty(self._rows[0], number):
            lines.append((number[0], self._line()))
        lib.ghostty_render_state_clean(state)
        return {
            "lines": lines,
            "size": terminal.size,
            "cursor": terminal.cursor,
            "modes": {name: terminal.mode(mode) for name, mode in {**MODES, "cursor": CURSOR_SHOWN}.items()},
        }

    def _line(self) -> list[Run]:
        lib.ghostty_render_state_row_get(self._rows[0], lib.GHOSTTY_RENDER_STATE_ROW_DATA_CELLS, self._cells)
        raw, row = ffi.new("GhosttyCell*"), []
        known: dict[int, Run] = {}  # most cells of a row repeat another, and decoding one takes many calls
        while lib.ghostty_render_state_row_cells_next(self._cells[0]):
            self._get("RAW", raw)
            cell = known.get(raw[0]) or self._cell(raw[0])
            if len(cell[0]) == 1:  # a longer grapheme is stored apart from its cell
                known[raw[0]] = cell
            row.append(cell)
        runs: list[Run] = []
        # A font may lack any other character, so each gets a run of its own and cannot shift its neighbours.
        for (_, *style), cells in groupby(row, lambda cell: (cell[0].isascii() or cell[0], *cell[1:])):
            texts = [cell[0] for cell in cells]
            runs.append(("".join(texts), *style[:3], style[3] * len(texts)))  # type: ignore[arg-type]
        return [run for run in runs if run[4]]

    def _cell(self, raw: int) -> Run:
        wide, count = ffi.new("GhosttyCellWide*"), ffi.new("uint32_t*")
        lib.ghostty_cell_get(raw, lib.GHOSTTY_CELL_DATA_WIDE, wide)
        self._get("GRAPHEMES_LEN", count)
        points = ffi.new("uint32_t[]", count[0] + 1)
        self._get("GRAPHEMES_BUF", points)
        style, filled = ffi.new("GhosttyStyle*", {"size": ffi.sizeof("GhosttyStyle")}), ffi.new("GhosttyColorRgb*")
        self._get("STYLE", style)
        background = self._colour(style.bg_color)
        if background is None and self._get("BG_COLOR", filled):  # an erased cell has a colour but no style
            background = _css(filled)
        flags = " ".join(flag for flag in FLAGS if getattr(style, flag))
        width = {lib.GHOSTTY_CELL_WIDE_WIDE: 2, lib.GHOSTTY_CELL_WIDE_SPACER_TAIL: 0}.get(wide[0], 1)
        return "".join(map(chr, points[0 : count[0]])) or " ", self._colour(style.fg_color), background, flags, width

    def _get(self, name: str, out: Any) -> bool:
        what = getattr(lib, f"GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_{name}")
        return bool(lib.ghostty_render_state_row_cells_get(self._cells[0], what, out) == lib.GHOSTTY_SUCCESS)

    def _colour(self, colour: Any) -> str | int | None:
        if colour.tag == lib.GHOSTTY_STYLE_COLOR_PALETTE:
            number: int = colour.value.palette
            return number if number < 16 else _css(self._palette[number])
        return _css(colour.value.rgb) if colour.tag == lib.GHOSTTY_STYLE_COLOR_RGB else None


def _css(colour: Any) -> str:
    return f"#{colour.r:02x}{colour.g:02x}{colour.b:02x}"


def _owned(kind: str, prefix: str) -> Any:
    """A pointer to a new object of libghostty, which is freed with it."""
    pointer = ffi.new(f"Ghostty{kind}*")
    getattr(lib, f"ghostty_{prefix}_new")(ffi.NULL, pointer)
    return ffi.gc(pointer, lambda held: getattr(lib, f"ghostty_{prefix}_free")(held[0]))
