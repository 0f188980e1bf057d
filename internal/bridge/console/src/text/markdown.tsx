import { useMemo } from "react";
import { CopyButton } from "../ui/parts.tsx";
import { blocksOf } from "./markdown-blocks.ts";
import { Code, Sanitised } from "./sanitised.tsx";

/** Parsing and laying out a longer text would stall the page. */
export const [maxMarkdownLength, maxMarkdownLines] = [100_000, 2_000];

export function Markdown({ text }: { text: string }) {
  const blocks = useMemo(() => blocksOf(text), [text]);
  return (
    <div className="markdown">
      {blocks.map((block, i) => ("html" in block ? <Sanitised key={i} as="div" html={block.html} /> : <CodeBlock key={i} {...block} />))}
    </div>
  );
}

export function CodeBlock({ code, language }: { code: string; language: string }) {
  return (
    <div className="code">
      <pre tabIndex={0}>
        <Code code={code} language={language} />
      </pre>
      <CopyButton text={code} label="Copy the code" />
    </div>
  );
}
