// Applies the chosen theme. It is no module, so that it runs before the first paint.

document.documentElement.dataset.theme = localStorage.getItem("treadle-theme") ?? "";

document.addEventListener("click", ({ target }) => {
  if (!target.closest("#theme")) return;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  const theme = other === system ? "" : other;
  document.documentElement.dataset.theme = theme;
  localStorage.setItem("treadle-theme", theme);
});
