// The page's WebSocket, which reconnects. console/connection.py describes the message format.

const POLL_PERIOD_MS = 250;
const SILENCE_TIMEOUT_MS = 1500;
const RECONNECT_TIMEOUT_MS = 6000;
const RETRY_DELAY_MS = 500;
const CLOSE_CODE_TRY_AGAIN_LATER = 1013;
const NEWLINE = 10;

// The title and the explanation of each state in which the page has no current data.
export const CONNECTION_NOTICES = {
  connecting: ["Connecting", ""],
  silent: ["Not responding", "The network or the program has stalled."],
  closed: ["Disconnected", "The program has stopped, or the network is down. Reconnecting…"],
  full: ["Too many viewers", "Close this page on another device. Retrying…"],
  refused: ["Link not valid", "Open the link that the program printed when it started."],
};

export class Connection {
  /** "open", or a key of CONNECTION_NOTICES. */
  state = "connecting";
  #handlers;
  #socket;
  #runId;
  #receivedAt = 0;

  /**
   * @param handlers onMessage(message), onImage(header, jpegBlob), onStateChange(state) and,
   *   optionally, onRestart(), which is called when another process has answered a reconnection.
   */
  constructor(handlers) {
    this.#handlers = handlers;
    this.#connect();
    setInterval(() => this.#checkSilence(), POLL_PERIOD_MS);
  }

  /** Returns false if there is no connection. A message is never kept for a later one. */
  sendMessage(type, fields = {}) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return false;
    this.#socket.send(JSON.stringify({ type, ...fields }));
    return true;
  }

  #connect() {
    const url = new URL("../socket", import.meta.url);
    this.#socket = new WebSocket(url.href.replace(/^http/, "ws"));
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onmessage = (event) => this.#receiveData(event.data);
    this.#socket.onclose = (event) => this.#reconnect(event.code);
    this.#receivedAt = performance.now();
  }

  async #reconnect(closeCode) {
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = undefined;
    if (closeCode === CLOSE_CODE_TRY_AGAIN_LATER) {
      this.#setState("full");
    } else {
      if (this.state !== "refused") this.#setState("closed");
      this.#setState((await isLinkRefused()) ? "refused" : "closed");
    }
    setTimeout(() => this.#connect(), RETRY_DELAY_MS);
  }

  #checkSilence() {
    const silenceMs = performance.now() - this.#receivedAt;
    if (this.#socket && silenceMs > RECONNECT_TIMEOUT_MS) this.#reconnect();
    else if (this.state === "open" && silenceMs > SILENCE_TIMEOUT_MS) this.#setState("silent");
  }

  #receiveData(data) {
    this.#receivedAt = performance.now();
    this.#setState("open");
    if (typeof data !== "string") {
      const bytes = new Uint8Array(data);
      const headerLength = bytes.indexOf(NEWLINE);
      const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, headerLength)));
      const jpeg = new Blob([bytes.subarray(headerLength + 1)], { type: "image/jpeg" });
      this.#handlers.onImage(header, jpeg);
      return;
    }
    const message = JSON.parse(data);
    if (message.type !== "heartbeat") {
      this.#handlers.onMessage(message);
      return;
    }
    if (this.#runId && this.#runId !== message.run_id) this.#handlers.onRestart?.();
    this.#runId = message.run_id;
  }

  #setState(state) {
    if (state === this.state) return;
    this.state = state;
    this.#handlers.onStateChange(state);
  }
}

async function isLinkRefused() {
  const options = { method: "HEAD", signal: AbortSignal.timeout(SILENCE_TIMEOUT_MS) };
  const response = await fetch(location.href, options).catch(() => undefined);
  return response?.status === 403;
}
