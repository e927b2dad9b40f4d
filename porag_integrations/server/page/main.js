// The conversation, and the state of the server.

import * as api from "./api.js";
import { showFiles } from "./panel.js";
import { byId, counted, fill } from "./text.js";
import { Turn } from "./turn.js";

const REMEMBERED_MESSAGES = 8; // Four questions with their answers, as in `porag chat`.
const RETRY_MILLISECONDS = 2000;

const question = byId("question");
const scroller = document.querySelector("main");
let earlier = [];
let files = [];
let running = null; // The AbortController of the answer that is being written.
let nextLook = null;

/** `state` is "ready", "locked", "empty" or "lost". The last two may mend, so we look again. */
function showState(state, message = "") {
  const wasHidden = byId("ask").hidden;
  fill(byId("state"), message).classList.toggle("error", state === "lost");
  byId("unlock").hidden = state !== "locked";
  byId("ask").hidden = state === "locked";
  byId("send").disabled = state !== "ready";
  byId("welcome").hidden = byId("turns").hasChildNodes();
  if (state === "locked") byId("key").focus();
  else if (wasHidden) question.focus();
  clearTimeout(nextLook);
  if (state === "empty" || state === "lost") nextLook = setTimeout(lookAtServer, RETRY_MILLISECONDS);
}

async function lookAtServer() {
  try {
    const [models, documents] = await Promise.all([api.get("v1/models"), api.get("v1/documents")]);
    files = documents.data;
    const numRead = files.filter((file) => file.status === "indexed").length;
    const unread = files.length > numRead ? `, ${files.length - numRead} skipped` : "";
    fill(byId("model"), models.data[0].id);
    fill(byId("files"), counted(numRead, "file") + unread).hidden = files.length === 0;
    if (documents.is_empty) showState("empty", "The index is empty. Add documents with “porag index”.");
    else showState("ready");
  } catch (failure) {
    if (failure.status !== 401) showState("lost", `${failure.message} Trying again…`);
    else showState("locked", api.hasKey() ? "That key is not right." : "This server needs its API key.");
  }
}

function setRunning(controller) {
  running = controller;
  const hadFocus = [byId("send"), byId("stop")].includes(document.activeElement);
  byId("send").hidden = running !== null;
  byId("stop").hidden = running === null;
  if (hadFocus) question.focus();
}

/** Keeps the newest text in view, unless the reader has scrolled up. */
function following(change) {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  change();
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

async function ask(text) {
  const turn = new Turn(text);
  const messages = [...earlier, { role: "user", content: text }];
  const controller = new AbortController();
  byId("turns").append(turn.node);
  byId("welcome").hidden = true;
  byId("new").hidden = false;
  scroller.scrollTop = scroller.scrollHeight;
  setRunning(controller);
  try {
    for await (const chunk of api.answer(messages, controller.signal)) following(() => turn.take(chunk));
    earlier = [...messages, { role: "assistant", content: turn.text }].slice(-REMEMBERED_MESSAGES);
    fill(byId("spoken"), turn.text);
  } catch (failure) {
    const retry = () => {
      if (running) return;
      turn.node.remove();
      question.focus();
      ask(text);
    };
    const isStopped = controller.signal.aborted;
    const message = isStopped ? "Stopped." : failure.message;
    following(() => turn.breakOff(message, !isStopped && retry));
    fill(byId("spoken"), message);
    if (!isStopped) lookAtServer();
  } finally {
    setRunning(null);
  }
}

byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = question.value.trim();
  if (!text || running || byId("send").disabled) return;
  question.value = "";
  ask(text);
});

question.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("ask").requestSubmit();
});

byId("stop").addEventListener("click", () => running?.abort());

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !byId("panel").open) running?.abort();
});

byId("new").addEventListener("click", () => {
  running?.abort();
  earlier = [];
  fill(byId("turns"));
  byId("welcome").hidden = false;
  byId("new").hidden = true;
  question.focus();
});

byId("files").addEventListener("click", async () => {
  await lookAtServer();
  showFiles(files);
});

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  api.setKey(byId("key").value.trim());
  byId("key").value = "";
  lookAtServer();
});

lookAtServer();
