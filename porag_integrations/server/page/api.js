// Calls to the server. Paths are relative, so the page also works under a proxy's prefix.

/** `status` is 0 if the server could not be reached, or its stream broke off. */
export class Failure extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const lost = () => new Failure(0, "The server cannot be reached.");

// The key lasts as long as the tab.
export const hasKey = () => sessionStorage.getItem("porag-key") !== null;
export const setKey = (key) => sessionStorage.setItem("porag-key", key);

async function call(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (hasKey()) {
    // A header takes one character for each byte.
    const bytes = new TextEncoder().encode(sessionStorage.getItem("porag-key"));
    headers.Authorization = `Bearer ${String.fromCharCode(...bytes)}`;
  }
  const response = await fetch(path, { headers, ...options }).catch(() => {
    throw lost();
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  // Without our JSON, the error is a proxy's.
  throw body?.error ? new Failure(response.status, body.error.message) : lost();
}

export async function get(path) {
  return (await call(path)).json();
}

/** The chunks of an answer, up to the last. */
export async function* answer(messages, signal) {
  const body = JSON.stringify({ messages, stream: true, stream_options: { include_events: true } });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (;;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw lost();
    const frames = (pending + value).split("\n\n");
    pending = frames.pop();
    for (const frame of frames) {
      const data = frame.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Failure(500, chunk.error.message);
      yield chunk;
    }
  }
}
