/** The first row of the list that is in view. The list also draws some rows above it. */
function focusList(): boolean {
  const top = document.querySelector(".list")?.getBoundingClientRect().top ?? 0;
  const row = [...document.querySelectorAll<HTMLElement>(".row")].find(
    (one) => one.getBoundingClientRect().top >= top - 1,
  );
  row?.focus();
  return row !== undefined;
}

/** The keys that work everywhere. `go` gets "Escape" or a digit. */
export function listenToKeys(go: (key: string) => void): void {
  addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, metaKey, altKey, defaultPrevented } = event;
    if (defaultPrevented || ctrlKey || metaKey || altKey) return;
    const field = (target as HTMLElement).closest("input:not([type=checkbox]), textarea, select");
    const search = document.querySelector<HTMLElement>("#search");
    if (field && key === "Escape") {
      // A browser would empty a search box too, and tell the page nothing.
      event.preventDefault();
      focusAround(field.parentElement);
    } else if (key === "ArrowDown" ? !field || field === search : key === "j" && !field) {
      if (focusList()) event.preventDefault();
    } else if (!field && key === "/" && search) {
      event.preventDefault();
      search.focus();
    } else if (!field) go(key);
  });
}

function focusAround(element: HTMLElement | null | undefined): void {
  if (element && !element.hasAttribute("tabindex")) element.tabIndex = -1;
  element?.focus({ preventScroll: true });
}

/** When the focused element goes away, its nearest remaining ancestor takes the focus, so that Tab goes on from there. */
export function keepFocus(): void {
  let path: HTMLElement[] = [];
  addEventListener("focusin", (event) => {
    path = event.composedPath().filter((one) => one instanceof HTMLElement);
  });
  new MutationObserver(() => {
    if (path[0]?.isConnected !== false || document.activeElement !== document.body) return;
    const around = path.find((one) => one.isConnected && one !== document.body && one.offsetHeight > 0);
    focusAround(around?.closest("html > body *") ?? document.querySelector("main"));
  }).observe(document.body, { childList: true, subtree: true });
}

/** The second click of a double click does nothing, because by then another button can be under the pointer. */
export function ignoreDoubleClicks(): void {
  const ignore = (event: MouseEvent): void => {
    if (event.detail < 2 || !(event.target as HTMLElement).closest("button:not(.repeats)")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", ignore, true);
}
