// The recording. Times are those of the rows, whatever the file's own clock says.
const video = byId("video");

const player = {
  media: null,
  time: 0,
  offset: null, // of the file's clock; null until it is known
  stopAt: Infinity,
  isBeyond: false, // Chromium takes a file whose clock starts late for too short, until it has read further
  onTime: () => {},

  open(media) {
    if (media === this.media) return;
    Object.assign(this, { media, offset: null });
    this.explain(null);
    byId("screen").hidden = false;
    byId("screen").classList.toggle("sound", media.picture === false);
    video.src = media.chosen ?? media.source;
  },

  seek(time, stopAt = Infinity) {
    Object.assign(this, { time, stopAt });
    this.isBeyond = time + this.offset > video.duration;
    if (this.offset !== null) video.currentTime = time + this.offset;
    this.onTime(time);
  },

  play() {
    video.play().catch(() => {}); // `onerror` has said why
  },

  toggle() {
    video.paused ? this.play() : video.pause();
  },

  explain(problem) {
    byId("problem").hidden = !problem;
    byId("problem").firstChild.textContent = problem;
  },
};

function followPlayback() {
  if (player.offset !== null && !video.seeking && !(player.isBeyond && video.paused)) {
    player.time = video.currentTime - player.offset;
    player.isBeyond = false;
    if (player.time >= player.stopAt) {
      player.stopAt = Infinity;
      video.pause();
    }
    player.onTime(player.time);
  }
}

function whilePlaying() {
  followPlayback();
  if (!video.paused) requestAnimationFrame(whilePlaying);
}

// Returns why the reader may not see or hear what was scored, or null. It also selects the audio track, if it can.
// `odd` names the file's formats that browsers seldom play, `origin` is its first timestamp, and `chosen` is the
// address of a file that the reader picked in its place.
function whatIsMissing({ odd, picture, track, tracks, chosen, duration, origin = 0 }) {
  const remedy = "A copy as MP4, with H.264 and AAC, will play.";
  if (picture && !video.videoWidth) return `This browser plays the sound, but not the ${odd.picture ?? ""} picture. ${remedy}`;
  if (chosen) {
    const fits = !duration || [duration, duration + origin].some((length) => Math.abs(video.duration - length) < 1);
    return fits ? null : `That file lasts ${clock(video.duration)}, and the recording ${clock(duration)}. If it is another one, the words and names do not belong to it.`;
  }
  if (odd.sound) return `The sound is ${odd.sound}, which most browsers leave silent. ${remedy}`;
  if (track && video.audioTracks?.length > track) {
    Array.from(video.audioTracks, (one, index) => (one.enabled = index === track));
  } else if (tracks > 1) {
    const scored = track ? `, but the words are from track ${track}` : "";
    return `This browser plays only track 0 of the file's ${tracks} audio tracks${scored}. A copy with one track will play it.`;
  }
  return null;
}

// Some browsers count from the file's first frame, and others from its timestamp 0. A seek to 0 shows which.
function setClock() {
  const { origin = 0, chosen } = player.media;
  player.offset = !chosen && video.currentTime > origin / 2 ? origin : 0;
  player.seek(player.time, player.stopAt);
}

video.onloadedmetadata = () => {
  byId("screen").classList.toggle("sound", !video.videoWidth);
  player.explain(whatIsMissing(player.media));
  if (player.media.origin) video.currentTime = 0;
  else setClock();
};
video.onerror = () => {
  const { name, odd, chosen } = player.media, format = Object.values(odd).join(" with ");
  byId("screen").hidden = true;
  const isMissing = video.error.message.includes("Format error"); // which is what Chromium says of a file that is not there
  let cause = `${name} is damaged or cut off, or has moved`;
  if (isMissing) cause = `${name} has moved since this page was made`;
  else if (format) cause = `This browser cannot play ${name}, which is ${format}. A copy as MP4 will play`;
  player.explain(chosen ? "This browser cannot play that file either." : `${cause}. The rest of the page works.`);
};
video.ondurationchange = () => {
  if (player.isBeyond) player.seek(player.time, player.stopAt);
};
video.onplay = whilePlaying;
video.ontimeupdate = followPlayback;
video.onseeked = () => (player.offset === null ? setClock() : followPlayback());

byId("pick").onchange = ({ target }) => {
  const { media } = player;
  media.chosen = URL.createObjectURL(target.files[0]);
  player.media = null;
  player.open(media);
};
// The whole screen area is enlarged, and not the video alone, so that the face's outline comes along.
byId("enlarge").onclick = () => (document.fullscreenElement ? document.exitFullscreen() : byId("screen").requestFullscreen());
