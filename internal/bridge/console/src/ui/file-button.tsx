import { useRef, type ComponentProps } from "react";
import { IconButton } from "./parts.tsx";

/** A button that has the user choose files. */
export function FileButton({ onChoose, ...button }: { onChoose: (files: File[]) => unknown } & ComponentProps<typeof IconButton>) {
  const picker = useRef<HTMLInputElement>(null);
  const take = ({ target }: { target: HTMLInputElement }) => {
    onChoose([...(target.files ?? [])]);
    target.value = ""; // The same file can then be chosen again.
  };
  return (
    <>
      <IconButton {...button} onClick={() => picker.current?.click()} />
      <input ref={picker} type="file" multiple hidden onChange={take} />
    </>
  );
}
