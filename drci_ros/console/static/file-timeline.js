// The slider that shows each frame's state and the selections.

import { createElement } from "./dom.js";

// In the order of FrameState in console/file/results.py. Each is a colour in file.css.
const STATE_NAMES = ["untracked", "pending", "absent", "found", "lost"];

export class Timeline {
  #element;
  #source;
  #states = "0";

  /** @param onSeek Receives a frame index, and whether the drag continues. */
  constructor(element, onSeek) {
    this.#element = element;
    let pointedIndex;
    const seekToPointer = (event) => {
      if (!this.#source || !element.hasPointerCapture(event.pointerId)) return;
      const { left, width } = element.getBoundingClientRect();
      const offset = Math.floor(((event.clientX - left) / width) * this.#getFrameCount());
      pointedIndex = this.#source.first_index + offset;
      onSeek(pointedIndex, event.type !== "pointerup");
    };
    element.addEventListener("pointerdown", (event) => {
      if (!event.button) element.setPointerCapture(event.pointerId);
      seekToPointer(event);
    });
    element.addEventListener("pointermove", seekToPointer);
    element.addEventListener("pointerup", seekToPointer);
    // This event has no position.
    element.addEventListener("pointercancel", () => onSeek(pointedIndex ?? 0, false));
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#drawStates());
  }

  setSource(source) {
    this.#source = source;
    this.#element.ariaValueMin = source.first_index;
    this.#element.ariaValueMax = source.last_index;
  }

  /** @param states One digit for each bucket of frames: an index into STATE_NAMES. */
  showStates(states, selectionIndices) {
    this.#states = states;
    this.#drawStates();
    const { first_index: first, last_index: last } = this.#source;
    const markers = selectionIndices
      .filter((index) => index >= first && index <= last)
      .map((index) => this.#positionElement(createElement("div", ""), index));
    this.#element.querySelector(".markers").replaceChildren(...markers);
  }

  showPlayhead(frameIndex) {
    this.#positionElement(this.#element.querySelector(".playhead"), frameIndex);
    this.#element.ariaValueNow = frameIndex;
    this.#element.ariaValueText = `Frame ${frameIndex}`;
  }

  /** A bucket is at least one CSS pixel wide, and a lost frame is drawn over its neighbours. */
  #drawStates() {
    const canvas = this.#element.querySelector("canvas");
    const width = (canvas.width = this.#element.clientWidth);
    const bucketWidth = width / this.#states.length;
    const context = canvas.getContext("2d");
    const style = getComputedStyle(canvas);
    STATE_NAMES.forEach((name, digit) => {
      context.fillStyle = style.getPropertyValue(`--${name}`);
      for (const run of this.#states.matchAll(new RegExp(`${digit}+`, "g"))) {
        const left = Math.floor(run.index * bucketWidth);
        context.fillRect(left, 0, Math.ceil((run.index + run[0].length) * bucketWidth) - left, 1);
      }
    });
  }

  #getFrameCount() {
    return this.#source.last_index - this.#source.first_index + 1;
  }

  #positionElement(element, frameIndex) {
    const fraction = (frameIndex - this.#source.first_index + 0.5) / this.#getFrameCount();
    element.style.left = `${100 * fraction}%`;
    return element;
  }
}
