import MarkdownIt, { type Token } from "markdown-it";

export type Block = { html: string } | { code: string; language: string };

const markdown = MarkdownIt({ html: false, linkify: true, breaks: true });
const { escapeHtml } = markdown.utils;
// Without this, a file's name such as main.py would become a link.
markdown.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

/** Any other link would lead into the console, where a sandbox's paths mean nothing. */
const leadsOut = (url: string) => /^(https?:\/\/|mailto:)/i.test(url);
const linkTo = (url: string) =>
  (leadsOut(url) ? `<a href="${escapeHtml(url)}" target="_blank" rel="noopener noreferrer"` : "<a") + ` title="${escapeHtml(url)}">`;
const attribute = (token: Token | undefined, name: string) => String(token?.attrGet(name) ?? "");

markdown.renderer.rules.link_open = (tokens, i) => linkTo(attribute(tokens[i], "href"));
// An image's address can carry a secret to its host, so it is loaded only if the reader follows it.
markdown.renderer.rules.image = (tokens, i) =>
  `${linkTo(attribute(tokens[i], "src"))}[image: ${escapeHtml(tokens[i]?.content || "no description")}]</a>`;
markdown.renderer.rules.table_open = () => '<table tabindex="0">';

/** Splits Markdown into its outermost blocks, so that a text which grows changes only its last. */
export function blocksOf(text: string): Block[] {
  const blocks: Block[] = [];
  let tokens: Token[] = [];
  for (const token of markdown.parse(text, {})) {
    // The page has the headings of the first two levels.
    if (token.type.startsWith("heading_")) token.tag = `h${Math.min(6, Number(token.tag[1]) + 2)}`;
    tokens.push(token);
    if (token.level > 0 || token.nesting > 0) continue;
    const isCode = token.type === "fence" || token.type === "code_block";
    blocks.push(
      isCode
        ? { code: token.content, language: token.info.trim().split(/\s/)[0] ?? "" }
        : { html: markdown.renderer.render(tokens, markdown.options, {}) },
    );
    tokens = [];
  }
  return blocks;
}
