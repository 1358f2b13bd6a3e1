// The page of `drci track`. console/file/viewer.py is the other end, and holds all lasting state.

import { CONNECTION_NOTICES, Connection } from "./connection.js";
import { capitalise, setText } from "./dom.js";
import { markCurrentFrame, showSelections, showThumbnails } from "./file-lists.js";
import { Player } from "./file-player.js";
import { Timeline } from "./file-timeline.js";
import { ImageView } from "./image-view.js";
import { Selector } from "./selector.js";

const THUMBNAIL_PERIOD_MS = 1000;
// Zoom enlarges the draft box to this fraction of the image, within the limits.
const ZOOMED_BOX_FRACTION = 0.35;
const [MIN_ZOOM, MAX_ZOOM] = [1.5, 10];
// A frame's state -> its label, its badge level, and the hint once there is a selection.
const FRAME_STATES = {
  untracked: ["No target", "", "Nothing is tracked here. Drag a box or click to start a track."],
  pending: ["Not tracked yet", "", "Tracking has not reached this frame yet."],
  absent: ["Absent", "", "Select the target in the first frame where it is visible again."],
  found: ["Found", "good", "If the box is off the target, drag a new one. Earlier results are kept."],
  lost: ["Lost", "warning", "If the target is visible, select it. Earlier results are kept."],
};
const FIRST_HINT = "Go to a frame that shows the target. Drag a box around it, or click it.";
const DRAFT_HINT = "Drag the box or its corners until it fits the target.";

const getElement = (id) => document.getElementById(id);

/** The last "source" and "state" messages, and the header and result of the shown image. */
let source, state, shown;
/** The box that awaits confirmation: {frameIndex, box}. A click has no box until it is proposed. */
let draft;
let requestError = "";
let isFinished = false;
let thumbnailsShownAt = -Infinity;
let imageQueue = Promise.resolve();

const view = new ImageView(getElement("image"));
const connection = new Connection({
  onMessage: (message) => (imageQueue = imageQueue.then(() => handleMessage(message))),
  onImage: (header, jpeg) => (imageQueue = imageQueue.then(() => handleImage(header, jpeg))),
  onStateChange(connectionState) {
    if (connectionState === "closed") scrollToNotice();
    renderPage();
  },
});
const player = new Player(connection, handlePositionChange);
const seekToFrame = (frameIndex, isScrubbing) => player.seekToFrame(frameIndex, isScrubbing);
const timeline = new Timeline(getElement("timeline"), seekToFrame);
const selector = new Selector(view, {
  onStart: () => player.pausePlayback(),
  onCancel: () => setDraft(draft),
  onSelect: handleSelection,
});

function handleMessage(message) {
  if (message.type === "source") {
    source = message;
    timeline.setSource(source);
    player.setSource(source);
    setText(getElement("name"), source.name);
    setText(getElement("selections-name"), `Each change is saved to ${source.selections_name}.`);
    document.title = `${source.name} - drci track`;
    getElement("labels").checked ||= source.requires_labels;
    getElement("labels").disabled = source.requires_labels;
  } else if (message.type === "state") {
    handleState(message);
  } else if (message.type === "proposal") {
    if (draft?.frameIndex === message.frame_index) setDraft({ ...draft, box: message.box });
  } else if (message.type === "accepted") {
    if (message.request === "select") setDraft();
    if (message.request === "select" && state.activity === "tracking") player.followTracking();
  } else if (message.type === "error") {
    requestError = message.text;
    if (message.request === "propose") setDraft();
  } else if (message.type === "finished") {
    isFinished = true;
    scrollToNotice();
  }
  renderPage();
}

function handleState(message) {
  state = message;
  if (state.shown.frame_index === shown?.frame_index) {
    shown = { ...shown, box: undefined, ...state.shown };
  }
  if (player.mode === "following" && state.activity !== "tracking") {
    seekToFrame(state.tracked_index ?? player.frameIndex);
  }
  timeline.showStates(state.timeline, state.selections.map(([index]) => index));
  showSelections(getElement("selection-list"), state.selections, {
    onSeek: seekToFrame,
    onDelete: (index) => sendRequest("delete", { frame_index: index }),
  });
  if (state.activity !== "tracking" || performance.now() > thumbnailsShownAt + THUMBNAIL_PERIOD_MS) {
    thumbnailsShownAt = performance.now();
    showThumbnails(getElement("thumbnails"), state.thumbnails, seekToFrame);
  }
}

async function handleImage(header, jpeg) {
  const bitmap = await createImageBitmap(jpeg).catch(() => undefined);
  if (player.acceptImage(header)) {
    shown = bitmap ? header : { error: "the browser cannot decode the image", ...header };
    if (bitmap) view.showImage(header, bitmap);
    getElement("image").dataset.frameIndex = header.frame_index;
  }
  renderPage();
}

function handleSelection({ box, point }) {
  requestError = "";
  const frameIndex = shown.frame_index;
  if (box) return setDraft({ frameIndex, box });
  draft = { frameIndex };
  if (!sendRequest("propose", { frame_index: frameIndex, point })) setDraft();
}

function handlePositionChange() {
  if (draft && (draft.frameIndex !== player.frameIndex || player.mode !== "still")) setDraft();
  renderPage();
}

function setDraft(newDraft) {
  draft = newDraft;
  selector.showDraft(draft?.box, Boolean(draft));
  if (!draft) setZoom();
  renderPage();
}

/** Centres and enlarges `box`. Without it, the whole image is shown. */
function setZoom(box) {
  const { classList, style } = getElement("image");
  getElement("zoom").ariaPressed = String(classList.toggle("zoomed", Boolean(box)));
  if (!box) return;
  const [x, y, width, height] = box.map((value, axis) => value / (axis % 2 ? shown.height : shown.width));
  const zoom = ZOOMED_BOX_FRACTION / Math.max(width, height);
  style.setProperty("--zoom", Math.min(Math.max(zoom, MIN_ZOOM), MAX_ZOOM));
  style.setProperty("--zoom-offset", `${-100 * (x + width / 2)}% ${-100 * (y + height / 2)}%`);
}

function sendRequest(type, fields) {
  requestError = "";
  return connection.sendMessage(type, fields);
}

function renderPage() {
  const isUsable = connection.state === "open" && !isFinished && Boolean(state && shown);
  selector.isEnabled = isUsable && !shown.error;
  for (const id of ["player", "thumbnails", "target", "results", "selections"]) {
    getElement(id).inert = !isUsable;
  }
  if (isFinished) view.showNotice("held", "Finished.", "You can close this page.");
  else if (connection.state !== "open") view.showNotice("stale", ...getConnectionNotice());
  else if (shown?.error) view.showNotice("stale", "No image", capitalise(shown.error));
  else view.showNotice("");
  if (!state || !shown) return;
  renderFrame();
  renderActions();
  renderResults();
}

/** On a phone, the image and its notice are off the screen while the results are on it. */
function scrollToNotice() {
  getElement("image").scrollIntoView({ block: "nearest" });
}

function getConnectionNotice() {
  const [title, detail] = CONNECTION_NOTICES[connection.state];
  return [title, state?.selections.length ? `Your selections are saved. ${detail}` : detail];
}

function renderFrame() {
  const [label, level] = FRAME_STATES[shown.state];
  const badge = getElement("frame-state");
  setText(badge, shown.box ? `${label} ${shown.score.toFixed(2)}` : label);
  badge.dataset.level = level;
  const style = shown.state === "found" ? "target" : "lost";
  if (view.header) view.showBoxes(shown.box && !draft ? [{ box: shown.box, style }] : []);
  timeline.showPlayhead(player.frameIndex);
  markCurrentFrame(player.frameIndex);
  const input = getElement("frame-number");
  if (document.activeElement !== input) input.value = player.frameIndex;
  setText(getElement("time"), `${formatTime(shown.time_seconds)} / ${formatTime(source.end_seconds)}`);
  getElement("play").ariaLabel = player.mode === "still" ? "Play" : "Pause";
}

function renderActions() {
  const hasSelections = state.selections.length > 0;
  const hint = hasSelections ? FRAME_STATES[shown.state][2] : FIRST_HINT;
  setText(getElement("hint"), draft ? DRAFT_HINT : hint);
  const problem = requestError || state.problem;
  setText(getElement("problem"), capitalise(problem));
  getElement("problem").hidden = !problem;
  getElement("draft-actions").hidden = !draft;
  getElement("frame-actions").hidden = Boolean(draft);
  getElement("confirm").disabled = getElement("zoom").disabled = !draft?.box;
  getElement("adjust").disabled = !shown.box;
  getElement("undo").disabled = state.undo_index === null;
  getElement("absent").disabled = ["untracked", "absent"].includes(shown.state);
  getElement("end").disabled = shown.state === "untracked";
  getElement("selections").hidden = !hasSelections;
}

function renderResults() {
  const { activity, saved, is_save_requested: isSaveRequested } = state;
  const { found, lost, pending } = state.counts;
  const frameCount = source.last_index - source.first_index + 1;
  const fraction =
    activity === "saving"
      ? state.written_frame_count / frameCount
      : (found + lost) / (found + lost + pending || 1);
  const percent = `${Math.floor(100 * fraction)}%`;
  const progressTexts = {
    idle: "",
    tracking: `Tracking${isSaveRequested ? ", then saving" : ""}: ${percent}`,
    paused: `Paused at ${percent}`,
    saving: `Saving: ${percent}`,
  };
  const summary = found + lost ? `Found in ${found} of ${found + lost} tracked frames.` : "No results yet.";
  setText(getElement("summary"), progressTexts[activity] || summary);
  setText(getElement("progress-text"), progressTexts[activity]);
  getElement("progress").value = fraction;
  getElement("progress-row").hidden = activity === "idle" || Boolean(draft);
  getElement("hint").hidden = !getElement("progress-row").hidden;
  setText(getElement("pause"), activity === "paused" ? "Resume" : isSaveRequested ? "Cancel" : "Pause");
  const isSaved = Boolean(saved) && !isSaveRequested;
  const needsSave = !isSaved || (getElement("labels").checked && !saved.labels);
  getElement("saved").hidden = !isSaved;
  getElement("finish").hidden = needsSave;
  const saveButton = getElement("save");
  saveButton.hidden = !needsSave;
  saveButton.disabled = isSaveRequested || !(found + lost + pending);
  saveButton.classList.toggle("primary", activity === "idle" && !draft);
  if (!saved) return;
  setText(getElement("csv-link"), saved.csv);
  setText(getElement("video-link"), saved.video);
  setText(getElement("saved-labels"), saved.labels ? `The labels are in ${saved.labels}.` : "");
}

function formatTime(timeSeconds) {
  const hundredths = Math.round(100 * timeSeconds);
  const seconds = ((hundredths % 6000) / 100).toFixed(2).padStart(5, "0");
  return `${Math.floor(hundredths / 6000)}:${seconds}`;
}

/** @param direction 1 or -1. Without a selection or a loss, it goes to that end of the range. */
function seekToEvent(direction) {
  const indices = [...state.selections.map(([index]) => index), ...state.losses];
  const distances = indices.map((index) => direction * (index - player.frameIndex));
  seekToFrame(player.frameIndex + direction * Math.min(...distances.filter((each) => each > 0)));
}

function markFrame(type) {
  player.pausePlayback();
  sendRequest(type, { frame_index: shown.frame_index });
}

const BUTTON_ACTIONS = {
  "previous-event": () => seekToEvent(-1),
  "next-event": () => seekToEvent(1),
  "step-back": () => seekToFrame(player.frameIndex - 1),
  "step-forward": () => seekToFrame(player.frameIndex + 1),
  play: () => (player.mode === "still" ? player.startPlayback() : player.pausePlayback()),
  confirm() {
    sendRequest("select", { frame_index: draft.frameIndex, box: draft.box });
    getElement("timeline").focus({ preventScroll: true });
  },
  zoom: () => setZoom(getElement("zoom").ariaPressed === "true" ? undefined : draft.box),
  discard: () => setDraft(),
  adjust() {
    player.pausePlayback();
    setDraft({ frameIndex: shown.frame_index, box: shown.box });
    view.surface.focus();
  },
  absent: () => markFrame("absent"),
  end: () => markFrame("end"),
  undo() {
    seekToFrame(state.undo_index);
    sendRequest("undo");
  },
  pause() {
    sendRequest(state.activity === "paused" ? "resume" : "pause");
    if (state.activity === "paused" && player.frameIndex === state.tracked_index) {
      player.followTracking();
    }
  },
  save: () => sendRequest("save", { include_labels: getElement("labels").checked }),
  finish: () => sendRequest("finish"),
};
const KEY_BUTTONS = {
  " ": "play",
  ",": "step-back",
  ".": "step-forward",
  p: "previous-event",
  n: "next-event",
  a: "absent",
  e: "end",
  u: "undo",
  z: "zoom",
  enter: "confirm",
  escape: "discard",
};

function handleKey(event) {
  const key = event.key.toLowerCase();
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const isNativeKey = [" ", "enter"].includes(key) && event.target.closest("button, a, summary");
  if (getElement("player").inert || event.target.matches("input") || isNativeKey) return;
  const second = Math.max(Math.round(source.frame_rate), 1);
  const step = event.shiftKey ? second : 1;
  const offset = {
    arrowleft: -step,
    arrowright: step,
    pageup: -10 * second,
    pagedown: 10 * second,
    home: -Infinity,
    end: Infinity,
  }[key];
  const isUndo = key === "z" && (event.ctrlKey || event.metaKey) && !event.shiftKey;
  const button = getElement(isUndo ? "undo" : KEY_BUTTONS[key]);
  if (hasModifier && !isUndo) return;
  if (offset) seekToFrame(player.frameIndex + offset);
  else if (key === "s") view.surface.focus();
  else if (button && !button.closest("[hidden]")) button.click();
  else return;
  event.preventDefault();
}

for (const [id, action] of Object.entries(BUTTON_ACTIONS)) {
  getElement(id).addEventListener("click", action);
}
getElement("frame-number").addEventListener("change", ({ target }) => {
  if (target.value) seekToFrame(Math.round(target.valueAsNumber));
});
getElement("frame-number").addEventListener("keydown", ({ key }) => {
  if (key === "Enter") getElement("timeline").focus();
});
getElement("frame-number").addEventListener("blur", renderPage);
getElement("labels").addEventListener("change", renderPage);
document.addEventListener("keydown", handleKey);
renderPage();
