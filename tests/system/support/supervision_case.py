"""The base class for tests of configured isolates, which the daemon starts and restarts by itself."""

import json

import harness

# A service named "svc" that records and echoes messages, apart from the commands below. "die" kills it while
# it handles the message, "raise" is a fatal error, and {sleep = N} delays the answer by N ms. The record
# survives a live reload.
SERVICE = """
    local iso = require "isoport"
    local message, snapshot = ...
    local seen = snapshot or iso.array{}
    iso.on_reload(function() return seen end)
    iso.register("svc", iso.port(function(m)
      if m == "die" then iso.current():kill("immediate") end
      if m == "raise" then error("on purpose") end
      if m == "exit" then iso.exit() end
      if m == "seen" then return seen end
      if m == "version" then return VERSION end
      if m == "message" then return message end
      if type(m) == "table" and m.sleep then iso.sleep(m.sleep); return VERSION end
      seen[#seen + 1] = m
      return m
    end, {errors_are_fatal = true}))
"""


class SupervisionTest(harness.SystemTest):
    def write_service(self, version=1, before="", after=""):
        """Writes SERVICE to svc.lua. It renames a new file into place, since the daemon may be reading."""
        source = f"VERSION = {version}; {before}\n{SERVICE}\n{after}"
        return self.write_file("new.lua", source).rename(self.folder / "svc.lua")

    def configure(self, isolates, **limits):
        return self.write_file("isoport.json", json.dumps({"isolates": isolates, "limits": limits}))

    def start_with(self, isolates, **limits):
        self.launch_daemon(harness.ISOPORTD, "--config", self.configure(isolates, **limits))
        return self.connect()

    def start_service(self, limits=None, **entry):
        if not (self.folder / "svc.lua").exists():
            self.write_service()
        return self.start_with({"svc": {"script": "svc.lua", **entry}}, **(limits or {}))

    def row(self, name="svc"):
        [row] = self.rows("isolates", name=name)
        return row

    def control(self, method, name="svc", **params):
        handle = self.observer.request("isolate", name=name)
        capability = handle["pause_capability" if method in ("pause", "resume") else "terminate_capability"]
        return self.observer.request(method, isolate=handle["control_port"], capability=capability, **params)

    def kill(self, name="svc"):
        self.control("kill", name, priority="immediate")
