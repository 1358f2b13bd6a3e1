// The thumbnails and the list of selections. Each entry leads to its frame.

import { createElement, setText } from "./dom.js";

const CATEGORY_LABELS = { box: "box", point: "point", absent: "absent", end: "end of track" };

/** Reuses the buttons, so that an image stays visible until its replacement has loaded. */
export function showThumbnails(container, thumbnails, onSeek) {
  const buttons = [...container.querySelectorAll("button")];
  for (const button of buttons.slice(thumbnails.length)) button.remove();
  thumbnails.forEach(([frameIndex, isFound, version], position) => {
    const button = buttons[position] ?? createThumbnail(container, onSeek);
    const url = new URL(`../thumbnail/${frameIndex}?${version}`, import.meta.url).href;
    if (button.firstChild.src !== url) button.firstChild.src = url;
    setText(button.lastChild, String(frameIndex));
    Object.assign(button.dataset, { frameIndex, state: isFound ? "found" : "lost" });
    button.ariaLabel = `Frame ${frameIndex}, ${button.dataset.state}`;
  });
}

function createThumbnail(container, onSeek) {
  const button = createElement("button", "", container);
  createElement("img", "", button).alt = "";
  createElement("span", "", button);
  button.addEventListener("click", () => onSeek(Number(button.dataset.frameIndex)));
  return button;
}

export function showSelections(list, selections, { onSeek, onDelete }) {
  const key = JSON.stringify(selections);
  if (list.dataset.key === key) return;
  list.dataset.key = key;
  const items = selections.map(([frameIndex, category]) => {
    const item = createElement("li", "");
    const seekButton = createElement("button", "", item);
    setText(seekButton, `Frame ${frameIndex}: ${CATEGORY_LABELS[category]}`);
    seekButton.dataset.frameIndex = frameIndex;
    seekButton.addEventListener("click", () => onSeek(frameIndex));
    const deleteButton = createElement("button", "", item);
    setText(deleteButton, "Delete");
    deleteButton.ariaLabel = `Delete the selection at frame ${frameIndex}`;
    deleteButton.addEventListener("click", () => onDelete(frameIndex));
    return item;
  });
  list.replaceChildren(...items);
}

export function markCurrentFrame(frameIndex) {
  for (const button of document.querySelectorAll("button[data-frame-index]")) {
    button.ariaCurrent = String(Number(button.dataset.frameIndex) === frameIndex);
  }
}
