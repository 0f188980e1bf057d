import { useCallback } from "react";

/** An object URL has the console's origin, so only types that cannot hold a script are shown. */
export const isPicture = (mediaType = "") => /^image\/(png|jpeg|gif|webp|avif|bmp)$/.test(mediaType);

export function Picture({ blob, name }: { blob: Blob; name: string }) {
  const show = useCallback(
    (image: HTMLImageElement) => {
      const url = (image.src = URL.createObjectURL(blob));
      return () => URL.revokeObjectURL(url);
    },
    [blob],
  );
  return <img ref={show} className="picture" alt={name} />;
}
