import type { Mesh } from "@agentmesh/client";
import { useId, useLayoutEffect, useRef, useState, type ComponentProps, type ReactNode, type SubmitEvent } from "react";
import { createPortal } from "react-dom";
import { useAction, type Work } from "../mesh/action.ts";
import { explain } from "./format.ts";
import { notify } from "./notices.tsx";
import { CopyButton, Problem } from "./parts.tsx";

interface DialogProps {
  title: string;
  /** Called when the user has closed it. The caller then stops rendering it. */
  onClose: () => void;
  children: ReactNode;
}

export function Dialog({ title, onClose, children }: DialogProps) {
  const [ref, id] = [useRef<HTMLDialogElement>(null), useId()];
  useLayoutEffect(() => {
    const dialog = ref.current;
    dialog?.showModal();
    return () => dialog?.close(); // This gives the focus back to where it was.
  }, [ref]);
  // It lies outside its opener, whose styles and scrolling are not its own.
  return createPortal(
    <dialog ref={ref} aria-labelledby={id} onClose={(event) => event.target === ref.current && !ref.current.open && onClose()}>
      <h2 id={id}>{title}</h2>
      {children}
    </dialog>,
    document.body,
  );
}

/** Shows something that the user is to copy, such as a link, with a note on its use. */
export function CopyDialog({ title, label, text, onClose, children }: DialogProps & { label: string; text: string }) {
  return (
    <Dialog title={title} onClose={onClose}>
      <div className="stack">
        <div className="row">
          <input className="grow mono" aria-label={label} readOnly value={text} onFocus={({ target }) => target.select()} />
          <CopyButton text={text} label={`Copy the ${label.toLowerCase()}`} />
        </div>
        <p className="muted">{children}</p>
        <div className="row ends">
          <button onClick={onClose}>Done</button>
        </div>
      </div>
    </Dialog>
  );
}

interface FormDialogProps extends DialogProps {
  /** The label of the button, which also names the action. */
  verb: string;
  danger?: boolean;
  /** The operations whose replies the action outdates. */
  changes?: string[];
  submit: (form: FormData, mesh: Mesh, options: { signal: AbortSignal }) => Promise<unknown>;
  /** Called after a success. It defaults to `onClose`. */
  onDone?: () => void;
}

/** Asks for what an action needs, or only for a confirmation. It keeps what was typed if the action fails. */
export function FormDialog({ title, verb, danger, changes, submit, onClose, onDone = onClose, children }: FormDialogProps) {
  const action = useAction(verb, changes);
  const send = async (event: SubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    event.stopPropagation();
    const form = new FormData(event.currentTarget);
    if (!action.busy && (await action.run(async (mesh, options) => submit(form, mesh, options)))) onDone();
  };
  const cancel = () => {
    action.giveUp();
    onClose();
  };
  return (
    <Dialog title={title} onClose={cancel}>
      <form className="stack" onSubmit={send}>
        {children}
        <div className="stack foot">
          <Problem error={action.error} />
          <div className="row ends">
            <button type="button" onClick={cancel}>
              Cancel
            </button>
            <button className={danger ? "danger" : "primary"} aria-busy={action.busy}>
              {verb}
            </button>
          </div>
        </div>
      </form>
    </Dialog>
  );
}

/** A button that opens a dialog. */
export function DialogButton({ dialog, ...button }: { dialog: (close: () => void) => ReactNode } & ComponentProps<"button">) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button type="button" {...button} onClick={() => setOpen(true)} />
      {open && dialog(() => setOpen(false))}
    </>
  );
}

interface ActionProps extends ComponentProps<"button"> {
  verb: string;
  changes?: string[];
  work: Work;
}

/** A button that does something at once. */
export function ActionButton({ verb, changes, work, children, ...button }: ActionProps) {
  const action = useAction(verb, changes);
  const announced: Work = (mesh, options) =>
    work(mesh, options).catch((error: unknown) => options.signal.aborted || notify(`${verb} failed. ${explain(error)}`));
  return (
    <button type="button" aria-busy={action.busy} onClick={() => action.busy || action.run(announced)} {...button}>
      {children}
      {verb}
    </button>
  );
}

/** A button that does something for good, after it has said what. */
export function ConfirmButton({ verb, what, changes, work, className = "quiet bad", children }: ActionProps & { what: string }) {
  const dialog = (close: () => void) => (
    <FormDialog
      title={`${verb} ${what}?`}
      verb={verb}
      danger
      changes={changes}
      submit={(_, mesh, options) => work(mesh, options)}
      onClose={close}
    >
      <p>{children}</p>
    </FormDialog>
  );
  return (
    <DialogButton className={className} dialog={dialog}>
      {verb}
    </DialogButton>
  );
}
