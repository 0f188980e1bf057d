// Text that an agent has written, which may hold anything and be of any length.
import MarkdownIt from "markdown-it";
import { memo } from "react";

// Markup stays text. An image becomes a link, because its URL would otherwise carry data away without a click.
const markdown = new MarkdownIt({ html: false, breaks: true }).disable("image");
markdown.renderer.rules.link_open = (tokens, i, options, _, renderer) => {
  tokens[i]?.attrSet("target", "_blank");
  tokens[i]?.attrSet("rel", "noreferrer");
  return renderer.renderToken(tokens, i, options);
};

// Laying out megabytes would freeze the page, so a longer text shows only its two ends.
const longest = 20_000;
const endLength = 1000;

export const Markdown = memo(function Markdown({ text }: { text: string }) {
  if (text.length > longest) return <Output text={text} />;
  return <div className="markdown" dangerouslySetInnerHTML={{ __html: markdown.render(text) }} />;
});

export const Output = memo(function Output({ text }: { text: string }) {
  if (text.length <= longest) return <pre>{text}</pre>;
  return (
    <div className="clipped">
      <pre>{text.slice(0, endLength)}</pre>
      <p className="hint">
        {(text.length - 2 * endLength).toLocaleString()} characters are left out.{" "}
        <button onClick={() => download(text)}>Download all</button>
      </p>
      <pre>{text.slice(-endLength)}</pre>
    </div>
  );
});

function download(text: string): void {
  const href = URL.createObjectURL(new Blob([text], { type: "text/plain" }));
  Object.assign(document.createElement("a"), { href, download: "output.txt" }).click();
  URL.revokeObjectURL(href);
}
