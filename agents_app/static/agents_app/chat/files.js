// Files, which are sent as data URLs. A large one comes back as an address of the conversation's.

const BINARY_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];
// Browsers give these no type, or one that does not say they are text.
const TEXT_ENDINGS = [".txt", ".md", ".csv", ".json", ".log"];
const PREVIEW_PIXELS = 640;

export const ACCEPTED = [...BINARY_TYPES, "text/*", ...TEXT_ENDINGS].join(",");

export const bytesOf = (value) => new Blob([JSON.stringify(value)]).size;

/** The type to send a file as, if models can read it. */
export function mediaTypeOf({ name, type }) {
  if (BINARY_TYPES.includes(type)) return type;
  const isText = type.startsWith("text/") || TEXT_ENDINGS.some((ending) => name.toLowerCase().endsWith(ending));
  return isText ? "text/plain" : undefined;
}

export function filePart(file, mediaType) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ type: "file", mediaType, filename: file.name, url: reader.result });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(new Blob([file], { type: mediaType }));
  });
}

/** Untyped, so that no browser would run a file as a page of this site. */
function blobOf(dataUrl) {
  const comma = dataUrl.indexOf(",");
  const data = dataUrl.slice(comma + 1).replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(`0x${hex}`));
  const binary = /;base64$/i.test(dataUrl.slice(0, comma)) ? atob(data) : data;
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Blob([bytes], { type: "application/octet-stream" });
}

const isData = (url) => /^data:/i.test(url);

/** Whether the file is in its message, or kept by this site. */
export function isOwn(url) {
  if (isData(url)) return true;
  const address = URL.canParse(url, location.href) && new URL(url, location.href);
  return address.origin === location.origin && address.pathname.endsWith("/get-message-file");
}

export function download(url, name) {
  const href = isData(url) ? URL.createObjectURL(blobOf(url)) : url;
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** A canvas, since an <img> would need `img-src data:` of the site's policy. Null if it is no picture. */
export async function preview(url) {
  try {
    const blob = isData(url) ? blobOf(url) : await (await fetch(url, { mode: "same-origin" })).blob();
    const picture = await createImageBitmap(blob);
    const scale = Math.min(1, PREVIEW_PIXELS / Math.max(picture.width, picture.height));
    const canvas = document.createElement("canvas");
    canvas.width = Math.ceil(picture.width * scale);
    canvas.height = Math.ceil(picture.height * scale);
    canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
    picture.close();
    return canvas;
  } catch {
    return null;
  }
}

export function formatSize(bytes, language) {
  const [unit, size] = bytes >= 2 ** 20 ? ["megabyte", 2 ** 20] : ["kilobyte", 2 ** 10];
  const format = new Intl.NumberFormat(language, { style: "unit", unit, maximumFractionDigits: 1 });
  return format.format(bytes / size);
}
