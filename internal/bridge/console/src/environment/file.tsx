import { MeshError, type Mesh } from "@agentmesh/client";
import { useQuery } from "@tanstack/react-query";
import { useConnection } from "../mesh/context.ts";
import { languageOf, maxHighlightedLength } from "../text/highlight.ts";
import { WholeOutput } from "../text/output.tsx";
import { Code } from "../text/sanitised.tsx";
import { size } from "../ui/format.ts";
import { Empty, Loaded } from "../ui/parts.tsx";
import { isPicture, Picture } from "../ui/picture.tsx";

const maxBytes = 10_000_000;

type Content = { text: string } | { picture: Blob } | { excuse: string };

async function read(mesh: Mesh, environmentId: string, path: string, signal: AbortSignal): Promise<Content> {
  const download = await mesh.download(environmentId, path, { signal, maxBytes }).catch((error: unknown) => {
    if (!(error instanceof MeshError && error.code === "too_large")) throw error;
  });
  if (!download) return { excuse: `This file has more than ${size(maxBytes)}, which is too much to show. You can download it.` };
  const content = await new Response(download.body).arrayBuffer();
  if (download.folder) return { excuse: "This is a link to a folder." };
  const type = `image/${languageOf(path).toLowerCase().replace("jpg", "jpeg")}`;
  if (isPicture(type)) return { picture: new Blob([content], { type }) };
  // Some Windows programs save text as UTF-16, and say so in its first two bytes.
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[new Uint8Array(content.slice(0, 2)).join()];
  const text = new TextDecoder(encoding).decode(content);
  if (text.includes("\0")) return { excuse: "This file is not text. You can download it." };
  return text ? { text } : { excuse: "This file is empty." };
}

export function FileView({ environmentId, path, revision }: { environmentId: string; path: string; revision: string }) {
  const { once } = useConnection();
  const query = useQuery({
    queryKey: ["file", environmentId, path, revision],
    queryFn: ({ signal }) => read(once, environmentId, path, signal),
    gcTime: 0,
  });
  return (
    <Loaded query={query}>
      {(content) => {
        if ("excuse" in content) return <Empty>{content.excuse}</Empty>;
        if ("picture" in content)
          return (
            <div className="sheet">
              <Picture blob={content.picture} name={path} />
            </div>
          );
        if (content.text.length > maxHighlightedLength) return <WholeOutput text={content.text} filename={path} fromStart />;
        return (
          <div className="source" tabIndex={0} role="group" aria-label="The file's text">
            <pre className="number" aria-hidden>
              {content.text
                .replace(/\n$/, "")
                .split("\n")
                .map((_, i) => i + 1)
                .join("\n")}
            </pre>
            <pre>
              <Code code={content.text} language={languageOf(path)} />
            </pre>
          </div>
        );
      }}
    </Loaded>
  );
}
