// A click must decide the call that the person has read. So cards keep their place, and a card that has only just
// appeared or moved ignores clicks for a moment.
//
//   data-card  What the call waits for, or "closed". The element's id is the call's id.
//   data-keep  A version. While it is unchanged, a refresh keeps the element, with whatever was typed or opened in it.

const PAUSE_MS = 1000; // longer than a double tap
const OPEN = "[data-card]:not([data-card=closed])";
const pauses = new WeakMap();

const openCards = () => [...document.querySelectorAll(OPEN)];

// Buttons that only open or close a dialog stay usable.
function pause(part) {
  const all = [...part.querySelectorAll("button:not([data-open], [data-close], [value=no])")];
  const buttons = all.filter((button) => button.closest("dialog, [data-card]") === part);
  const disable = (value) => buttons.forEach((button) => (button.ariaDisabled = value));
  disable("true");
  clearTimeout(pauses.get(part));
  pauses.set(part, setTimeout(disable, PAUSE_MS, null));
}

export const pauseAll = () => openCards().forEach(pause);

// Changes the page, and pauses the cards that this adds, moves or uncovers.
export function steadily(change) {
  const top = (card) => Math.round(card.getBoundingClientRect().top);
  const before = new Map(openCards().map((card) => [card, top(card)]));
  const dialog = document.querySelector("dialog[open]");
  change();
  for (const card of openCards()) if (before.get(card) !== top(card) || dialog?.isConnected === false) pause(card);
}

export function isUnchanged(old, fresh) {
  if (old.dataset.keep === undefined || old.dataset.keep !== fresh.dataset.keep) return false;
  if (fresh.dataset.follows) old.dataset.follows = fresh.dataset.follows;
  return true;
}

// Prepares `fresh` to replace `old`: cards that still wait are kept, and the others keep their size.
export function carryCards(old, fresh) {
  const cards = old.matches("[data-card]") ? [old] : [...old.querySelectorAll("[data-card]")];
  const [waiting, heights] = [openCards(), new Map(cards.map((card) => [card, card.getBoundingClientRect().height]))];
  let following;
  for (const card of cards.reverse()) {
    let twin = card === old ? fresh : fresh.querySelector(`#${card.id}`);
    if (twin && isUnchanged(card, twin)) {
      twin.replaceWith((twin = card));
    } else if (card.style.length || (waiting.includes(card) && waiting.length > 1)) {
      if (!twin && following) following.before((twin = placeholder(card)));
      if (twin) twin.style[twin.matches(OPEN) ? "minHeight" : "height"] = `${heights.get(card)}px`;
    }
    following = twin ?? following;
  }
}

// Returns a stand-in for a decided card that the fresh HTML has dropped, as a timeline does.
function placeholder(card) {
  const left = Object.assign(document.createElement("article"), { id: card.id, className: "card closed", tabIndex: -1 });
  left.dataset.card = "closed";
  left.append(card.querySelector("h2") ?? "", Object.assign(document.createElement("p"), { textContent: "This call is no longer waiting." }));
  return left;
}

// A link such as the webhook's names its call after the #, which the server never sees.
function findLinkedCall() {
  const call = location.hash.match(/^#(call_\w+)$/)?.[1];
  if (!call || !document.getElementById("inbox") || document.getElementById(call)) return;
  if (new URLSearchParams(location.search).get("call") !== call) location.replace(`/approvals?call=${call}#${call}`);
}

function guardPress(event) {
  const [button, byPointer] = [event.target.closest("button"), event.detail > 0];
  if (button?.ariaDisabled === "true" && (byPointer || !button.closest("dialog"))) {
    event.preventDefault();
    event.stopImmediatePropagation();
  } else if (byPointer && button?.closest(OPEN) && !button.closest("dialog")) {
    setTimeout(() => document.querySelectorAll("dialog[open]").forEach(pause)); // one may open under the finger
  }
}

document.addEventListener("click", guardPress, true);
document.addEventListener("close", pauseAll, true); // a second tap on a dialog's button would land on the card below it
document.addEventListener("input", ({ target }) => {
  const name = target.dataset.jsonFor;
  if (name) target.form.elements[name].dataset.kind = target.checked ? "json" : "text";
});
addEventListener("hashchange", findLinkedCall);
pauseAll();
findLinkedCall();
