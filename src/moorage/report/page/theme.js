// The colours follow the system until the reader switches them, and then the choice holds for all reports.

const theme = remembered("localStorage", "moorage theme");
document.documentElement.dataset.theme = theme.get();

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  theme.set(root.dataset.theme);
}
