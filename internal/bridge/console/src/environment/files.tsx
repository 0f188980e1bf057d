import type { CallOptions, FileEntry, Mesh } from "@agentmesh/client";
import { useQueryClient } from "@tanstack/react-query";
import { Download, File, FileSymlink, Folder, RotateCw, Upload } from "lucide-react";
import { VList } from "virtua";
import { useAction } from "../mesh/action.ts";
import { useAccess } from "../mesh/context.ts";
import { useCall } from "../mesh/queries.ts";
import { changed, useRoute } from "../route.ts";
import { FileButton } from "../ui/file-button.tsx";
import { size } from "../ui/format.ts";
import { Empty, IconButton, Loaded, Problem, Time } from "../ui/parts.tsx";
import { save } from "../ui/save.ts";
import { FileView } from "./file.tsx";
import type { PaneProps } from "./panes.tsx";
import { Asleep } from "./status.tsx";

const icons = { directory: <Folder className="accent" />, file: <File className="muted" />, symlink: <FileSymlink className="muted" /> };
const reads = ["env.files", "file"];
const join = (...names: string[]) => names.filter(Boolean).join("/");

/** Reading files counts as use and would keep the sandbox awake, so they are read again only after a turn or on request. */
export function FilesPane({ environment, revision }: PaneProps) {
  const [route, { owner }, queries] = [useRoute(), useAccess(), useQueryClient()];
  const [folder, file] = [route.query.get("folder") ?? "", route.query.get("file") ?? ""];
  const [environmentId, path, running] = [environment.id, join(folder, file), environment.status === "running"];
  const listing = useCall("env.files", running && { environmentId, path: folder }, { revision });
  const transfer = useAction("The transfer", reads);
  if (!running) return <Asleep environment={environment} />;

  const upload = (files: File[]) =>
    transfer.run(async (mesh, options) => {
      const { entries } = await mesh.files(environmentId, folder, options);
      const taken = files.map(({ name }) => name).filter((name) => entries.some((entry) => entry.name === name));
      if (taken.length > 0 && !confirm(`Replace ${taken.join(", ")}?`)) return;
      for (const each of files) await mesh.upload(environmentId, join(folder, each.name), each, options);
    });
  const download = async (mesh: Mesh, options: CallOptions) => {
    const { body, folder: isFolder } = await mesh.download(environmentId, path || ".", options);
    save(`${path.split("/").at(-1) || "workspace"}${isFolder ? ".tar" : ""}`, [await new Response(body).blob()]);
  };
  const names = folder.split("/").filter(Boolean);
  return (
    <>
      <div className="row bar">
        <nav className="grow path" aria-label="Path">
          {["workspace", ...names].map((name, depth) => (
            <a key={depth} href={changed(route, { folder: join(...names.slice(0, depth)), file: undefined })}>
              <bdi>{name}</bdi>
            </a>
          ))}
          {file && (
            <b>
              <bdi>{file}</bdi>
            </b>
          )}
        </nav>
        <IconButton
          icon={RotateCw}
          label="Read again"
          onClick={() => reads.forEach((name) => queries.invalidateQueries({ queryKey: [name] }))}
        />
        {owner && !file && <FileButton icon={Upload} label="Upload files" disabled={transfer.busy} onChoose={upload} />}
        {owner && (
          <IconButton
            icon={Download}
            label={file ? "Download the file" : "Download the folder"}
            disabled={transfer.busy}
            onClick={() => transfer.run(download)}
          />
        )}
        {transfer.busy && (
          <button className="quiet" aria-busy onClick={transfer.giveUp}>
            Cancel
          </button>
        )}
      </div>
      <Problem error={transfer.error} />
      {file && owner ? (
        <FileView environmentId={environmentId} path={path} revision={revision} />
      ) : (
        <Loaded query={listing}>{({ entries, truncated }) => <Listing folder={folder} entries={entries} truncated={truncated} />}</Loaded>
      )}
    </>
  );
}

function Listing({ folder, entries, truncated }: { folder: string; entries: FileEntry[]; truncated: boolean | undefined }) {
  const [route, { owner }] = [useRoute(), useAccess()];
  if (entries.length === 0) return <Empty>This folder is empty.</Empty>;
  const sorted = entries.toSorted((a, b) => Number(b.type === "directory") - Number(a.type === "directory"));
  const addressOf = ({ name, type }: FileEntry) => {
    if (type === "directory") return changed(route, { folder: join(folder, name) });
    return owner ? changed(route, { file: name }) : undefined;
  };
  return (
    <>
      {truncated && <p className="banner">The folder has more entries than these.</p>}
      <VList key={folder} className="listing" data={sorted}>
        {(entry) => (
          <a key={entry.name} href={addressOf(entry)}>
            {icons[entry.type]}
            <bdi className="grow clip">{entry.name}</bdi>
            <small className="muted">
              {entry.type === "file" && `${size(entry.size)} · `}
              <Time at={entry.modifiedAt} />
            </small>
          </a>
        )}
      </VList>
    </>
  );
}
