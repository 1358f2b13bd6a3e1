// Selects a box or a point on an ImageView, with a mouse, a finger or the keyboard.

import { createElement } from "./dom.js";

// Distances on the screen, in CSS pixels. A finger is less precise than a mouse.
const MIN_DRAG_DISTANCE = { mouse: 5, touch: 12 };
const HANDLE_RADIUS = { mouse: 10, touch: 22 };
// The step of an arrow key, as a fraction of the image's longer side.
const KEY_STEP_FRACTION = 1 / 160;
const KEY_REPEAT_FACTOR = 3;
const ARROW_DIRECTIONS = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};
const INSTRUCTIONS =
  "Image. Arrow keys move the cursor. Shift and arrow keys resize a box around it. " +
  "Enter selects the target, and Escape cancels.";

export class Selector {
  /** While false, no selection can start. */
  isEnabled = true;
  #view;
  #handlers;
  #draftElement;
  /** The box that is being drawn, or that `showDraft` set. */
  #draft;
  #isAdjustable = false;
  #drag;
  #isKeyboardActive = false;

  /**
   * @param handlers onSelect({box} or {point}) and, optionally, onStart() and onCancel(). Each
   *   onStart is followed by one of the other two.
   */
  constructor(view, handlers) {
    this.#view = view;
    this.#handlers = handlers;
    const { surface } = view;
    this.#draftElement = createElement("div", "box draft", surface);
    this.showDraft();
    Object.assign(surface, { tabIndex: 0, role: "application", ariaLabel: INSTRUCTIONS });
    surface.addEventListener("pointerdown", (event) => this.#startDrag(event));
    surface.addEventListener("pointermove", (event) => this.#updateDrag(event));
    surface.addEventListener("pointerup", (event) => this.#finishDrag(event));
    surface.addEventListener("pointercancel", () => this.cancelSelection());
    surface.addEventListener("blur", () => this.#handleBlur());
    surface.addEventListener("keydown", (event) => this.#handleKey(event));
    surface.addEventListener("contextmenu", (event) => event.preventDefault());
  }

  /**
   * Shows `box`, or nothing. If `isAdjustable`, the user can drag it and its corners, and each
   * change calls onSelect.
   */
  showDraft(box, isAdjustable = false) {
    this.#isAdjustable = isAdjustable;
    this.#drawDraft(box);
  }

  cancelSelection() {
    if (!this.#drag && !this.#isKeyboardActive) return;
    this.#drawDraft(this.#drag?.initialDraft);
    this.#drag = undefined;
    this.#isKeyboardActive = false;
    this.#handlers.onCancel?.();
  }

  /** A keyboard adjustment is kept, because the user tabs to a button to confirm it. */
  #handleBlur() {
    if (this.#isKeyboardActive && this.#isAdjustable) this.#finishSelection(this.#draft);
    else this.cancelSelection();
  }

  #drawDraft(box) {
    const element = this.#draftElement;
    this.#draft = box;
    element.hidden = !box;
    if (!box) return;
    element.classList.toggle("adjustable", this.#isAdjustable);
    element.classList.toggle("point", !box[2] && !box[3]);
    this.#view.positionBox(element, box);
  }

  #startDrag(event) {
    // A second finger starts a pinch, which zooms the page.
    if (this.#drag) return this.cancelSelection();
    if (!this.isEnabled || !this.#view.header || !event.isPrimary || event.button) return;
    this.#view.surface.setPointerCapture(event.pointerId);
    const start = this.#getImagePoint(event);
    const device = event.pointerType === "mouse" ? "mouse" : "touch";
    const screenWidth = this.#view.surface.clientWidth * visualViewport.scale;
    const scale = this.#view.header.width / screenWidth;
    const initialDraft = this.#isAdjustable ? this.#draft : undefined;
    this.#drag = {
      start,
      initialDraft,
      minDistance: MIN_DRAG_DISTANCE[device] * scale,
      ...findDragMode(start, initialDraft, HANDLE_RADIUS[device] * scale),
    };
    if (!this.#isKeyboardActive) this.#handlers.onStart?.();
    this.#isKeyboardActive = false;
  }

  #updateDrag(event) {
    const drag = this.#drag;
    if (!drag || !event.isPrimary) return;
    const point = this.#getImagePoint(event);
    const offset = [point[0] - drag.start[0], point[1] - drag.start[1]];
    drag.hasMoved ||= Math.hypot(...offset) >= drag.minDistance;
    if (!drag.hasMoved) return;
    if (drag.anchor) {
      const corner = [drag.corner[0] + offset[0], drag.corner[1] + offset[1]];
      this.#drawDraft(buildBoundingBox(drag.anchor, corner));
    } else {
      this.#drawDraft(this.#moveBox(drag.initialDraft, offset));
    }
  }

  #finishDrag(event) {
    if (!this.#drag || !event.isPrimary) return;
    this.#updateDrag(event);
    const { start, hasMoved } = this.#drag;
    this.#drag = undefined;
    this.#finishSelection(hasMoved ? this.#draft : [...start, 0, 0]);
  }

  #finishSelection(box) {
    this.#isKeyboardActive = false;
    this.#drawDraft(box);
    this.#handlers.onSelect(box[2] || box[3] ? { box } : { point: box.slice(0, 2) });
  }

  #handleKey(event) {
    if (event.key === "Escape") return this.cancelSelection();
    const direction = ARROW_DIRECTIONS[event.key];
    if (!this.isEnabled || !this.#view.header || this.#drag) return;
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter" && this.#isKeyboardActive) this.#finishSelection(this.#draft);
    else if (direction) this.#moveCursor(direction, event);
    else return;
    event.preventDefault();
    event.stopPropagation();
  }

  #moveCursor(direction, { repeat, shiftKey }) {
    const { width, height } = this.#view.header;
    if (!this.#isKeyboardActive) this.#handlers.onStart?.();
    this.#isKeyboardActive = true;
    const step = Math.max(width, height) * KEY_STEP_FRACTION * (repeat ? KEY_REPEAT_FACTOR : 1);
    const offset = direction.map((sign) => sign * step);
    const box = this.#draft ?? [width / 2, height / 2, 0, 0];
    this.#drawDraft(shiftKey ? resizeBox(box, offset, step) : this.#moveBox(box, offset));
  }

  #moveBox([x, y, boxWidth, boxHeight], offset) {
    const { width, height } = this.#view.header;
    const left = clampValue(x + offset[0], width - boxWidth);
    return [left, clampValue(y + offset[1], height - boxHeight), boxWidth, boxHeight];
  }

  #getImagePoint({ clientX, clientY }) {
    const bounds = this.#view.surface.getBoundingClientRect();
    return [
      clampValue((clientX - bounds.left) / bounds.width, 1) * this.#view.header.width,
      clampValue((clientY - bounds.top) / bounds.height, 1) * this.#view.header.height,
    ];
  }
}

/** Returns the dragged `corner` and the fixed `anchor`, or neither if the drag moves `box`. */
function findDragMode(point, box, handleRadius) {
  if (box) {
    const [x, y, width, height] = box;
    const [isLeft, isTop] = [point[0] < x + width / 2, point[1] < y + height / 2];
    const corner = [isLeft ? x : x + width, isTop ? y : y + height];
    const anchor = [isLeft ? x + width : x, isTop ? y + height : y];
    const isInside = isInsideBox(point, box);
    // The centre of a small box must still move it.
    const radius = isInside ? Math.min(handleRadius, Math.hypot(width, height) / 4) : handleRadius;
    if (Math.hypot(point[0] - corner[0], point[1] - corner[1]) < radius) return { corner, anchor };
    if (isInside) return {};
  }
  return { corner: point, anchor: point };
}

export function isInsideBox(point, [x, y, width, height]) {
  return point[0] >= x && point[0] <= x + width && point[1] >= y && point[1] <= y + height;
}

function buildBoundingBox([x1, y1], [x2, y2]) {
  return [Math.min(x1, x2), Math.min(y1, y2), Math.abs(x2 - x1), Math.abs(y2 - y1)];
}

/** Keeps the centre. Right and Up enlarge the box. */
function resizeBox([x, y, width, height], offset, minSide) {
  const newWidth = Math.max(width + 2 * offset[0], minSide);
  const newHeight = Math.max(height - 2 * offset[1], minSide);
  return [x + (width - newWidth) / 2, y + (height - newHeight) / 2, newWidth, newHeight];
}

function clampValue(value, maximum) {
  return Math.min(Math.max(value, 0), maximum);
}
