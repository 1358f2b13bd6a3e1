// Helpers for the document. Text is never parsed as HTML.

export function createElement(tagName, className, parent) {
  const element = document.createElement(tagName);
  element.className = className;
  parent?.append(element);
  return element;
}

/** Skips an unchanged text, which a screen reader would announce again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function capitalise(text) {
  // A file or parameter name keeps its spelling.
  return /^\S*[_/.]/.test(text) ? text : text.charAt(0).toUpperCase() + text.slice(1);
}
