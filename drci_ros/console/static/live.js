// The live page. console/live/viewers.py describes the protocol.

import { Connection, CONNECTION_NOTICES } from "./connection.js";
import { setText } from "./dom.js";
import { ImageView } from "./image-view.js";
import { Selector } from "./selector.js";

const RENDER_PERIOD_MS = 250;
const MESSAGE_DURATION_MS = 4000;
const PROBLEM_DURATION_MS = 15000;
// On a connection that works, a longer gap between images counts as stale.
const MAX_IMAGE_GAP_MS = 5500;
const UNKNOWN_CARD = { state: "Unknown", level: "neutral", detail: "" };
const NOT_CONNECTED_TEXT = "Not connected, so the stop was not sent. Use the remote control.";

const getElement = (id) => document.getElementById(id);

/** The last `status` message of this connection. */
let status;
/** Whether this connection sent the displayed image. Only then can the server select in it. */
let isImageSelectable = false;
let imageShownAt = 0;
/** "button" or "gesture" while the image is held. */
let holdSource;
/** Stays true after a release, until the next image is shown. */
let isHeldImageShown = false;
/** The selection that awaits its result or the operator's confirmation. */
let pendingSelection;
let isStopPending = false;
let imageQueue = Promise.resolve();
let connectionCount = 0;
let messageTimer;

const viewElement = document.querySelector(".image-view");
const view = new ImageView(viewElement);
const selector = new Selector(view, {
  onStart: () => holdImage("gesture"),
  onCancel: endGesture,
  onSelect(selection) {
    pendingSelection = { ...selection, frame_id: view.header.id };
    connection.sendMessage("select", pendingSelection);
    render();
  },
});
const connection = new Connection({
  onMessage: handleMessage,
  onImage(header, jpeg) {
    const count = connectionCount;
    imageQueue = imageQueue.then(() => showImage(header, jpeg, count));
  },
  onStateChange(state) {
    if (state !== "open" && state !== "silent") resetSession();
    render();
  },
  onRestart: () => showMessage("The tracker restarted. Select the target again.", true),
});

async function showImage(header, jpeg, count) {
  const bitmap = await createImageBitmap(jpeg).catch(() => undefined);
  // A hidden page gets no animation frame, so it sends no `ack` and receives no more images.
  await new Promise(requestAnimationFrame);
  if (count !== connectionCount) return bitmap?.close();
  const isDetail = isImageSelectable && header.id === view.header.id;
  const isShown = Boolean(bitmap) && (isDetail || !holdSource);
  connection.sendMessage("ack", { id: header.id, is_shown: isShown });
  if (!isShown) return bitmap?.close();
  view.showImage(header, bitmap);
  view.showBoxes(header.boxes);
  view.surface.dataset.stamp = header.stamp;
  if (!isDetail) [imageShownAt, isHeldImageShown] = [performance.now(), false];
  // The first image enables the selector. Later images need only the notice, which costs less.
  const renderChanges = isImageSelectable ? renderNotice : render;
  isImageSelectable = true;
  renderChanges();
}

function handleMessage(message) {
  if (message.type === "status") {
    // An earlier "Following stopped" must not stay on the screen.
    if (message.is_following_enabled && status?.is_following_enabled === false) showMessage("");
    status = message;
  } else if (message.type === "stop_result") {
    isStopPending = false;
    showMessage(message.text, !message.is_confirmed);
  } else if (message.outcome === "unconfirmed") {
    showMessage("");
    setText(getElement("confirmation-text"), message.text);
    getElement("confirmation").hidden = false;
    getElement("cancel").focus();
  } else {
    const isAccepted = message.outcome === "accepted";
    showMessage(message.text, !isAccepted);
    if (isAccepted) releaseImage();
    endGesture();
  }
  render();
}

function resetSession() {
  if (isStopPending) showMessage("The stop was not confirmed. Use the remote control.", true);
  else if (pendingSelection) showMessage("The selection was not confirmed.", true);
  connectionCount += 1;
  status = holdSource = undefined;
  isImageSelectable = isHeldImageShown = isStopPending = false;
  selector.cancelSelection();
  endGesture();
}

function holdImage(source) {
  if (!holdSource) connection.sendMessage("hold");
  holdSource ??= source;
  isHeldImageShown = true;
  render();
}

function releaseImage() {
  if (holdSource) connection.sendMessage("release");
  holdSource = undefined;
}

function toggleHold() {
  if (holdSource) {
    releaseImage();
    selector.cancelSelection();
    endGesture();
  } else if (selector.isEnabled) {
    holdImage("button");
  }
}

function endGesture() {
  pendingSelection = undefined;
  selector.showDraft();
  closeConfirmation();
  if (holdSource === "gesture") releaseImage();
  render();
}

function closeConfirmation() {
  const confirmation = getElement("confirmation");
  if (confirmation.contains(document.activeElement)) view.surface.focus();
  confirmation.hidden = true;
}

/** Never disabled: the displayed state may be wrong, and a needless stop does no harm. */
function requestStop(type) {
  isStopPending = connection.sendMessage(type);
  showMessage(isStopPending ? "Stopping…" : NOT_CONNECTED_TEXT, true);
  releaseImage();
  endGesture();
}

function showMessage(text, isProblem = false) {
  const element = getElement("message");
  element.textContent = text;
  element.classList.toggle("problem", isProblem);
  clearTimeout(messageTimer);
  const durationMs = isProblem ? PROBLEM_DURATION_MS : MESSAGE_DURATION_MS;
  if (text) messageTimer = setTimeout(() => showMessage(""), durationMs);
}

function render() {
  const isOpen = connection.state === "open";
  const current = isOpen ? status : undefined;
  selector.isEnabled = isOpen && isImageSelectable && !pendingSelection;
  for (const element of document.querySelectorAll("#cards .card")) {
    if (current) element.hidden = !(element.id in current.cards);
    const { state, level, detail } = current?.cards[element.id] ?? UNKNOWN_CARD;
    const badge = element.querySelector(".badge");
    setText(badge, state);
    badge.dataset.level = level;
    setText(element.querySelector("p"), detail);
  }
  getElement("stop-following").hidden = getElement("follow").hidden;
  getElement("stop-following").classList.toggle("danger", current?.is_following_enabled ?? true);
  getElement("stop-tracking").classList.toggle("danger", current?.has_target ?? true);
  getElement("hold").ariaPressed = String(Boolean(holdSource));
  getElement("hold").ariaDisabled = String(!holdSource && !selector.isEnabled);
  setText(getElement("video-info"), current && view.header ? describeVideo() : "");
  const state = isOpen ? status?.cards.tracker.state : CONNECTION_NOTICES[connection.state][0];
  const title = state ? `${state} · DRCI console` : "DRCI console";
  if (document.title !== title) document.title = title;
  renderNotice();
}

function describeVideo() {
  const delay = status.delay_seconds ? `${status.delay_seconds} s` : "under 0.1 s";
  return `${view.header.width}×${view.header.height}, round trip ${delay}`;
}

function renderNotice() {
  const ageMs = performance.now() - imageShownAt;
  const age = `${Math.floor(ageMs / 1000)} s`;
  const lastImage = view.header && ageMs >= 1000 ? `Last image ${age} ago` : "";
  const isStarting = !view.header && !status && ["connecting", "open"].includes(connection.state);
  viewElement.classList.toggle("starting", isStarting);
  if (connection.state !== "open") {
    view.showNotice("stale", ...CONNECTION_NOTICES[connection.state], lastImage);
  } else if (status?.stale_notice && !holdSource) {
    view.showNotice("stale", ...status.stale_notice, lastImage);
  } else if (isHeldImageShown) {
    view.showNotice("held", "Held, not live", "", age);
  } else if (!isImageSelectable || ageMs > MAX_IMAGE_GAP_MS) {
    view.showNotice("stale", "Waiting for video", "", lastImage);
  } else if (status?.is_target_lost) {
    view.showNotice("lost", "Target lost");
  } else {
    view.showNotice("");
  }
}

getElement("hold").addEventListener("click", toggleHold);
getElement("stop-tracking").addEventListener("click", () => requestStop("stop_tracking"));
getElement("stop-following").addEventListener("click", () => requestStop("stop_following"));
getElement("cancel").addEventListener("click", endGesture);
getElement("confirm").addEventListener("click", () => {
  connection.sendMessage("select", { ...pendingSelection, ends_following: true });
  closeConfirmation();
});
view.surface.addEventListener("keydown", (event) => {
  if (event.key === " " && !event.repeat) toggleHold();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && holdSource) toggleHold();
});
// A browser may restore a suspended page with the image that it had.
document.addEventListener("visibilitychange", render);
setInterval(render, RENDER_PERIOD_MS);
render();
