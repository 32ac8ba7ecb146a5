import type { ComponentChildren, VNode } from "preact";

export function Badge({ word }: { word: string }): VNode {
  return <span class={`badge ${word.replace(" ", "-")}`}>{word}</span>;
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="empty">
      <h2>{title}</h2>
      <p>{children}</p>
    </div>
  );
}
