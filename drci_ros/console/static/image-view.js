// An image with boxes and a notice. Boxes are [x, y, width, height] in the camera's pixels.

import { createElement, setText } from "./dom.js";

// A label is drawn below its box if the box starts in this top fraction of the image.
const LABEL_FLIP_FRACTION = 0.1;

export class ImageView {
  /** The header of the displayed image; undefined before the first. */
  header;
  /** The element that has the image's exact bounds. */
  surface;
  #container;
  #canvas;
  #boxLayer;
  #notice;

  /** @param container An empty element with the class `image-view`. */
  constructor(container) {
    this.#container = container;
    this.surface = createElement("div", "surface", container);
    this.#canvas = createElement("canvas", "", this.surface);
    this.#boxLayer = createElement("div", "boxes", this.surface);
    this.#boxLayer.ariaHidden = this.#canvas.ariaHidden = "true";
    this.#notice = createElement("div", "notice", container);
    this.#notice.role = "alert";
    createElement("strong", "", this.#notice);
    createElement("span", "", this.#notice);
    createElement("small", "", this.#notice).ariaHidden = "true";
  }

  /** Draws and closes `bitmap`, which comes from `createImageBitmap(jpegBlob)`. */
  showImage(header, bitmap) {
    this.header = header;
    const canvas = this.#canvas;
    if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
      [canvas.width, canvas.height] = [bitmap.width, bitmap.height];
    }
    canvas.getContext("2d", { alpha: false }).drawImage(bitmap, 0, 0);
    bitmap.close();
    this.#container.style.setProperty("--aspect-ratio", header.width / header.height);
  }

  /** @param boxes Objects with `box`, `style` ("target", "lost" or "candidate") and `label`. */
  showBoxes(boxes) {
    const elements = boxes.map(({ box, style, label }) => {
      const element = createElement("div", `box ${style}`);
      this.positionBox(element, box);
      element.classList.toggle("label-below", box[1] < LABEL_FLIP_FRACTION * this.header.height);
      element.classList.toggle("label-left", box[0] > 0.75 * this.header.width);
      if (label) setText(createElement("span", "", element), label);
      return element;
    });
    this.#boxLayer.replaceChildren(...elements);
  }

  /**
   * @param style "stale" greys the image out under a large notice, "held" frames it with a small
   *   one, and "" removes the notice.
   * @param counter A text that changes often, which a screen reader does not announce.
   */
  showNotice(style, title = "", detail = "", counter = "") {
    this.#container.dataset.notice = style;
    [title, detail, counter].forEach((text, index) => setText(this.#notice.children[index], text));
  }

  positionBox(element, [x, y, boxWidth, boxHeight]) {
    const { width, height } = this.header;
    Object.assign(element.style, {
      left: `${(100 * x) / width}%`,
      top: `${(100 * y) / height}%`,
      width: `${(100 * boxWidth) / width}%`,
      height: `${(100 * boxHeight) / height}%`,
    });
  }
}
