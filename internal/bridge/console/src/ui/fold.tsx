import { ChevronRight } from "lucide-react";
import { useState, type ReactNode } from "react";

/** Something that unfolds. Its content is drawn only while it is open. */
export function Fold({ className = "", summary, children }: { className?: string; summary: ReactNode; children: ReactNode }) {
  const [open, setOpen] = useState(false);
  return (
    <details className={`fold ${className}`} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <ChevronRight className="chevron" />
        {summary}
      </summary>
      {open && <div className="stack">{children}</div>}
    </details>
  );
}
