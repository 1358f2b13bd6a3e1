// Decides which frame to request. One request is in flight, so a slow seek skips stale positions.

const FOLLOW_PERIOD_MS = 100;
// The server disconnects a page that sends over 100 messages a second.
const MIN_REQUEST_INTERVAL_MS = 14;

export class Player {
  /** "still", "playing", or "following" while it shows the frame that was tracked last. */
  mode = "still";
  /** The frame that is shown, or that will be shown when the pending requests complete. */
  frameIndex;
  #connection;
  #onChange;
  #source;
  #shownHeader;
  #isWaiting = false;
  #isScrubbing = false;
  /** The request of the image that is shown or awaited. */
  #request;
  #requestedAt = -Infinity;
  #timer;
  #clockOffsetSeconds;

  constructor(connection, onChange) {
    this.#connection = connection;
    this.#onChange = onChange;
  }

  /** Call it on each connection. A request of the previous connection has no reply. */
  setSource(source) {
    this.#source = source;
    this.#isWaiting = false;
    this.#request = undefined;
    this.seekToFrame(this.frameIndex ?? source.first_index);
  }

  seekToFrame(frameIndex, isScrubbing = false) {
    if (!this.#source) return;
    const { first_index: first, last_index: last } = this.#source;
    this.frameIndex = Math.min(Math.max(frameIndex, first), last);
    this.#isScrubbing = isScrubbing;
    this.#setMode("still");
  }

  /** Stays on the image that is shown, even if a later one is in flight. */
  pausePlayback() {
    if (this.#shownHeader) this.seekToFrame(this.#shownHeader.frame_index);
  }

  startPlayback() {
    if (!this.#shownHeader) return;
    if (this.frameIndex === this.#source.last_index) this.frameIndex = this.#source.first_index;
    this.#clockOffsetSeconds = undefined;
    this.#setMode("playing");
  }

  followTracking() {
    this.#setMode("following");
  }

  /** Returns false if the image must not be shown, because the user has paused before it. */
  acceptImage(header) {
    const isPausedOnShownImage = this.frameIndex === this.#shownHeader?.frame_index;
    const isAccepted =
      this.mode !== "still" || header.frame_index === this.frameIndex || !isPausedOnShownImage;
    this.#isWaiting = false;
    if (isAccepted) this.#shownHeader = header;
    let delayMs = 0;
    if (this.mode !== "still" && this.#request.mode === this.mode) {
      this.frameIndex = header.frame_index;
      if (this.mode === "following") {
        delayMs = FOLLOW_PERIOD_MS;
      } else if (header.frame_index === this.#source.last_index) {
        this.mode = "still";
      } else {
        this.#clockOffsetSeconds ??= header.time_seconds - performance.now() / 1000;
        delayMs = 1000 * (header.time_seconds - this.#getPlaybackSeconds());
        delayMs += 500 / this.#source.frame_rate;
      }
    }
    this.#timer = setTimeout(() => this.#requestFrame(), delayMs);
    return isAccepted;
  }

  #setMode(mode) {
    this.mode = mode;
    this.#requestFrame();
    this.#onChange();
  }

  #getPlaybackSeconds() {
    return performance.now() / 1000 + this.#clockOffsetSeconds;
  }

  #requestFrame() {
    clearTimeout(this.#timer);
    if (this.#isWaiting) return;
    const delayMs = this.#requestedAt + MIN_REQUEST_INTERVAL_MS - performance.now();
    if (delayMs > 0) {
      this.#timer = setTimeout(() => this.#requestFrame(), delayMs);
      return;
    }
    const { mode } = this;
    const request = {
      mode,
      frame_index: this.frameIndex,
      is_moving: mode !== "still" || this.#isScrubbing,
      is_scrubbing: mode === "still" && this.#isScrubbing,
      is_latest: mode === "following",
    };
    if (mode === "still" && JSON.stringify(request) === JSON.stringify(this.#request)) return;
    if (mode === "playing" && this.#clockOffsetSeconds !== undefined) {
      request.frame_index += 1;
      request.time_seconds = this.#getPlaybackSeconds();
    }
    this.#request = request;
    this.#requestedAt = performance.now();
    this.#isWaiting = this.#connection.sendMessage("frame", request);
  }
}
