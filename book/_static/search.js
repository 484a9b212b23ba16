// The search page. tools/extension/search.py writes SEARCH, which holds Pagefind's files and the
// passages that have a name of their own, such as a term or an exercise.

/** Start Pagefind on the files in memory, since a page opened from disk may not fetch any. */
async function startPagefind() {
  const read = (name) => fetch(`data:;base64,${SEARCH.files[name]}`);
  globalThis.readSearchFile = (address) => read(address.replace(/^\/|\?.*/g, ""));
  const source = await (await read("pagefind.js")).text();
  const module = new Blob(["const fetch = readSearchFile;", source], {type: "text/javascript"});
  const {createInstance} = await import(URL.createObjectURL(module));
  return createInstance({basePath: "/", noWorker: true, excerptLength: 36});
}

/** Reduce a name to what every way of typing it shares. */
function spelling(text) {
  const plain = text.normalize("NFD").toLowerCase().replace(/['’\p{M}]/gu, "");
  return plain.match(/[\p{L}\p{N}]+/gu)?.map((word) => word.replace(/s$/, "")).join(" ");
}

/** Give the passages with that name, then those with the phrase, then those with all its words. */
async function find(pagefind, query) {
  const search = async (text) => (await pagefind.search(text)).results;
  const ranked = await search(query);
  const exactly = async (text) => new Map((await search(`"${text}"`)).map((hit) => [hit.id, hit]));
  const phrase = await exactly(query);
  const words = query.toLowerCase().split(" ").filter(spelling);
  const withWord = await Promise.all(words.map(exactly));
  const whole = ranked.filter(({id}) => withWord.every((hits) => hits.has(id)));
  // Only if no passage has the words themselves may "MAR" stand for "margin".
  const hits = (whole.length ? whole : ranked)
    .sort((a, b) => phrase.has(b.id) - phrase.has(a.id))
    .map((hit) => (phrase.get(hit.id) ?? hit).data());
  // Failing that too, Pagefind shortens a word until something matches.
  const holdsWords = ({content}) => words.every((word) => content.toLowerCase().includes(word));
  const found = (await Promise.all(hits))
    .filter((hit) => whole.length || holdsWords(hit))
    .map(({meta, excerpt}) => ({...SEARCH.passages[meta.number], excerpt}));
  const named = SEARCH.passages.filter(({names}) => names.map(spelling).includes(spelling(query)));
  return [...named, ...found.filter(({url}) => !named.some((passage) => passage.url === url))];
}

function listItem({url, title, page, excerpt}) {
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const item = make("li");
  // The heading is indexed with its passage, and the link shows it already.
  const words = excerpt.startsWith(`${title}. `) ? excerpt.slice(title.length + 2) : excerpt;
  item.append(
    make("a", {href: url, textContent: title}),
    make("small", {textContent: page}),
    make("p", {innerHTML: words}),
  );
  return item;
}

async function answerQuery() {
  const typed = new URLSearchParams(location.search).get("q") ?? "";
  const query = typed.replace(/["“”]/g, "").replaceAll("’", "'").replace(/\s+/g, " ").trim();
  document.querySelector(".bd-search-container input").value = typed;
  if (!query) return;
  const found = spelling(query) ? await find(await startPagefind(), query) : [];
  document.getElementById("search-results").replaceChildren(...found.map(listItem));
  const count = found.length === 1 ? "1 passage" : `${found.length || "No"} passages`;
  document.getElementById("search-status").textContent = `${count} found.`;
}

answerQuery();
