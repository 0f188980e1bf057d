import { MeshError, type CallOptions, type Mesh, type Turn } from "@agentmesh/client";
import { Redo2, Undo2 } from "lucide-react";
import { useState } from "react";
import { DialogButton, FormDialog } from "../ui/dialog.tsx";

export function UndoButton({ turn }: { turn: Turn }) {
  if (!turn.undone)
    return (
      <DialogButton className="quiet" dialog={(close) => <Undo turn={turn} close={close} />}>
        <Undo2 />
        Undo
      </DialogButton>
    );
  if (!turn.undoneBy) return null;
  const { environmentId } = turn.controlRef;
  const redo = (_: FormData, mesh: Mesh, options: CallOptions) => mesh.restore({ environmentId, snapshotId: turn.undoneBy }, options);
  const dialog = (close: () => void) => (
    <FormDialog title="Bring this work back?" verb="Redo" submit={redo} onClose={close}>
      <p>The files and the agent's memory go back to the moment before the undo. Whatever has been done since then is undone in turn.</p>
    </FormDialog>
  );
  return (
    <DialogButton className="quiet" dialog={dialog}>
      <Redo2 />
      Redo
    </DialogButton>
  );
}

/** It asks the mesh to spare other work. If there is some, the user can then choose to give that up as well. */
function Undo({ turn, close }: { turn: Turn; close: () => void }) {
  const { environmentId, runId } = turn.controlRef;
  const [otherWork, setOtherWork] = useState<string>();
  const undo = (form: FormData, mesh: Mesh, options: CallOptions) =>
    mesh.restore({ environmentId, beforeRunId: runId, protectOtherWork: !form.has("all") }, options).catch((error: unknown) => {
      const reason = error instanceof MeshError ? error.details.reason : undefined;
      if (reason === "user_edit") setOtherWork("Also undo what was changed outside this conversation");
      if (reason === "other_session") setOtherWork("Also undo the later turns of other sessions");
      throw error;
    });
  return (
    <FormDialog title="Undo this turn?" verb="Undo" submit={undo} onClose={close}>
      <p>
        The files and the agent's memory go back to before this turn, so later turns are undone too. Terminals end, and services start
        again.
      </p>
      {otherWork && (
        <label className="option">
          <input type="checkbox" name="all" />
          {otherWork}
        </label>
      )}
    </FormDialog>
  );
}
