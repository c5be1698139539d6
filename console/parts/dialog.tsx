import type { ComponentChildren, JSX } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Refusal } from '../api.ts';
import { Problem } from './layout.tsx';

interface DialogProps {
  title: string;
  /** The words on the button that goes ahead. */
  verb: string;
  tone?: 'danger' | 'primary';
  /** A refusal is shown in the dialog, which stays open. */
  act: () => Promise<unknown>;
  onClose: () => void;
  children: ComponentChildren;
}

/** Asks before something is done. Cancel comes first, so that it has the focus when there is no field. */
export function Dialog({ title, verb, tone = 'danger', act, onClose, children }: DialogProps): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  const [isBusy, setBusy] = useState(false);
  const [problem, setProblem] = useState<Refusal>();
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const submit = (event: Event): void => {
    event.preventDefault();
    setBusy(true);
    setProblem(undefined);
    act()
      .finally(() => setBusy(false))
      .catch((error: unknown) => setProblem(error as Refusal));
  };
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose} onCancel={(event) => isBusy && event.preventDefault()}>
      <form onSubmit={submit}>
        <h2>{title}</h2>
        {children}
        <Problem of={problem} />
        <div class="actions">
          <button type="button" disabled={isBusy} onClick={onClose}>
            Cancel
          </button>
          <button class={tone} disabled={isBusy}>
            {verb}
          </button>
        </div>
      </form>
    </dialog>
  );
}
