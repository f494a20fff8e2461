// Following the light or dark theme of whatever page the explorer is in.

/** @param {HTMLElement} host */
function isDark(host) {
  const lab = document.body.dataset.jpThemeLight;
  if (lab) return lab === "false";
  // Elsewhere, light text around the explorer means a dark page.
  const [red, green, blue] = getComputedStyle(host).color.match(/[\d.]+/g)?.map(Number) ?? [0, 0, 0];
  return 0.3 * red + 0.6 * green + 0.1 * blue > 140;
}

/**
 * Keeps `data-theme` on `host` up to date. Returns a function that stops doing so.
 * @param {HTMLElement} host
 */
export function followTheme(host) {
  const apply = () => (host.dataset.theme = isDark(host) ? "dark" : "light");
  const attributes = new MutationObserver(apply);
  attributes.observe(document.body, { attributes: true });
  attributes.observe(document.documentElement, { attributes: true });
  const attached = new ResizeObserver(apply);
  attached.observe(host);
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  scheme.addEventListener("change", apply);
  apply();
  return () => {
    attributes.disconnect();
    attached.disconnect();
    scheme.removeEventListener("change", apply);
  };
}
