/* A button that has just appeared or moved ignores the pointer, since the click was aimed at what was there before. */

const SETTLE_MS = 700;
const TOLERANCE_PX = 4; // half of the gap between two buttons
const WATCHED = "main button:not(.quiet)"; // a quiet button only changes what is shown
const timers = new WeakMap();

const places = () => new Map([...document.querySelectorAll(WATCHED)].map((one) => [one, one.getBoundingClientRect()]));

/** Runs `draw`, which changes the document, and holds back each button that it added or moved. */
export function watchButtons(draw) {
  const before = places();
  draw();
  for (const [button, place] of places()) {
    const earlier = before.get(button);
    if (!earlier || Math.hypot(place.x - earlier.x, place.y - earlier.y) > TOLERANCE_PX) holdBack(button);
  }
}

/** `ignored` hears of each click that was dropped. The keyboard always works, since the focus moves with its button. */
export function ignoreStrayClicks(ignored) {
  let pressed = null; // the button that was held back when the pointer went down on it
  const heldBack = (event) => event.target.closest("button[aria-disabled]");

  function onclick(event) {
    const button = event.target.closest(WATCHED);
    if (!button || event.detail === 0 || !(heldBack(event) || button === pressed)) return;
    event.preventDefault();
    event.stopPropagation();
    ignored(button);
  }

  addEventListener("pointerdown", (event) => (pressed = heldBack(event)), { capture: true });
  addEventListener("click", onclick, { capture: true });
}

function holdBack(button) {
  button.setAttribute("aria-disabled", "true");
  clearTimeout(timers.get(button));
  timers.set(
    button,
    setTimeout(() => button.removeAttribute("aria-disabled"), SETTLE_MS),
  );
}
