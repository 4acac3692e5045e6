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
CURSOR_SHOWN = 25
MID_FRAME = 2026  # the mode that a program sets while it draws a frame
FRAME_S = 0.015
Colour = str | int | None  # CSS, one of the first 16 by number, or the default
# Cells of one style: their text, foreground, background, flags, and how many columns they take.
Span = tuple[str, Colour, Colour, str, int]


class ScreenSocket(WebSocket):
    """Takes what a terminal's relay sends, and sends on the changes of the screen, a frame at a time."""

    def __init__(self, socket: WebSocket) -> None:
        super().__init__(socket.scope, socket.receive, socket.send)
        self._screen = Screen()
        self._unpainted = False
        self._painting: asyncio.Future[None] | None = None

    async def send_text(self, data: str) -> None:
        status = msgspec.json.decode(data)
        if "error" in status:  # the session has no screen
            return await super().send_text(data)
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
    """An emulated terminal, read through libghostty's render state."""

    def __init__(self) -> None:
        self.terminal = Terminal(scrollback=0)
        self._state = _owned("RenderState", "render_state")
        self._rows = _owned("RenderStateRowIterator", "render_state_row_iterator")
        self._cells = _owned("RenderStateRowCells", "render_state_row_cells")
        self._palette = ffi.new("GhosttyColorRgb[256]")
        lib.ghostty_color_palette_default(self._palette)

    def changes(self) -> dict[str, Any]:
        """Return the rows changed since the last call, the size, the cursor, and the modes that affect keys."""
        terminal = self.terminal
        state = self._state[0]
        lib.ghostty_render_state_update(state, terminal._t[0])
        lib.ghostty_render_state_get(state, lib.GHOSTTY_RENDER_STATE_DATA_ROW_ITERATOR, self._rows)
        lines = []
        number = ffi.new("uint16_t*")
        while lib.ghostty_render_state_row_iterator_next_dirty(self._rows[0], number):
            lines.append((number[0], self._line()))
        lib.ghostty_render_state_clean(state)
        return {
            "lines": lines,
            "size": terminal.size,
            "cursor": terminal.cursor,
            "modes": {name: terminal.mode(mode) for name, mode in {**MODES, "cursor": CURSOR_SHOWN}.items()},
        }

    def _line(self) -> list[Span]:
        lib.ghostty_render_state_row_get(self._rows[0], lib.GHOSTTY_RENDER_STATE_ROW_DATA_CELLS, self._cells)
        raw = ffi.new("GhosttyCell*")
        row = []
        known: dict[int, Span] = {}  # most cells of a row repeat another, and decoding one takes many calls
        while lib.ghostty_render_state_row_cells_next(self._cells[0]):
            self._get("RAW", raw)
            cell = known.get(raw[0]) or self._cell(raw[0])
            if len(cell[0]) == 1:  # a longer grapheme is stored apart from its cell
                known[raw[0]] = cell
            row.append(cell)
        return _joined(row)

    def _cell(self, raw: int) -> Span:
        wide = ffi.new("GhosttyCellWide*")
        count = ffi.new("uint32_t*")
        lib.ghostty_cell_get(raw, lib.GHOSTTY_CELL_DATA_WIDE, wide)
        self._get("GRAPHEMES_LEN", count)
        points = ffi.new("uint32_t[]", count[0] + 1)
        self._get("GRAPHEMES_BUF", points)
        text = "".join(map(chr, points[0 : count[0]])) or " "
        style = ffi.new("GhosttyStyle*", {"size": ffi.sizeof("GhosttyStyle")})
        self._get("STYLE", style)
        background = self._colour(style.bg_color)
        filled = ffi.new("GhosttyColorRgb*")
        if background is None and self._get("BG_COLOR", filled):  # an erased cell has a colour but no style
            background = _css(filled)
        flags = " ".join(flag for flag in FLAGS if getattr(style, flag))
        width = {lib.GHOSTTY_CELL_WIDE_WIDE: 2, lib.GHOSTTY_CELL_WIDE_SPACER_TAIL: 0}.get(wide[0], 1)
        return text, self._colour(style.fg_color), background, flags, width

    def _get(self, name: str, out: Any) -> bool:
        """Read a property of the current cell into `out`, and return whether the cell has it."""
        what = getattr(lib, f"GHOSTTY_RENDER_STATE_ROW_CELLS_DATA_{name}")
        return bool(lib.ghostty_render_state_row_cells_get(self._cells[0], what, out) == lib.GHOSTTY_SUCCESS)

    def _colour(self, colour: Any) -> Colour:
        if colour.tag == lib.GHOSTTY_STYLE_COLOR_PALETTE:
            number: int = colour.value.palette
            return number if number < 16 else _css(self._palette[number])
        if colour.tag == lib.GHOSTTY_STYLE_COLOR_RGB:
            return _css(colour.value.rgb)
        return None


def _joined(row: list[Span]) -> list[Span]:
    """Join neighbouring cells of one style, and leave out those that take no column."""
    spans: list[Span] = []
    for _, group in groupby(row, _joining_key):
        cells = list(group)
        _, foreground, background, flags, width = cells[0]
        if width:
            text = "".join(cell[0] for cell in cells)
            spans.append((text, foreground, background, flags, width * len(cells)))
    return spans


def _joining_key(cell: Span) -> tuple[object, ...]:
    # A font may lack any character but ASCII, so no other is joined with its neighbours, which it could shift.
    if cell[0].isascii():
        return cell[1:]
    return cell


def _css(colour: Any) -> str:
    return f"#{colour.r:02x}{colour.g:02x}{colour.b:02x}"


def _owned(kind: str, prefix: str) -> Any:
    """Return a pointer to a new object of libghostty, which is freed with it."""
    pointer = ffi.new(f"Ghostty{kind}*")
    getattr(lib, f"ghostty_{prefix}_new")(ffi.NULL, pointer)
    return ffi.gc(pointer, lambda held: getattr(lib, f"ghostty_{prefix}_free")(held[0]))
