"""isoport.fs: what each function does, and that no path leaves a granted folder."""

import os
import resource
import threading

from fs_case import FilesTest


class Functions(FilesTest):
    def test_what_is_written_is_read_back_byte_for_byte(self):
        self.check(r"""
            fs.replace("data/a", "one\0\xff")
            fs.append("data/a", iso.bytes("\r\ntwo"))
            print(fs.read("data/a") == "one\0\xff\r\ntwo")          --> true
            fs.write("data/b", "")
            fs.append("data/c", "new")
            print(#fs.read("data/b"), fs.read("data/c"))            --> 0 new
            local large = ("0123456789"):rep(1000000)
            fs.replace("data/b", iso.bytes(large))
            print(fs.read("data/b") == large)                       --> true
        """)
        self.assertEqual((self.data / "a").read_bytes(), b"one\0\xff\r\ntwo")
        self.assertEqual(sorted(os.listdir(self.data)), ["a", "b", "c"])

    def test_folders_are_made_listed_and_removed(self):
        self.data.rmdir()
        self.check("""
            print(fs.stat("data"), code(fs.read, "data/state"))     --> nil not_found
            fs.mkdir("data/x/y")
            fs.mkdir("data/x/")
            print(iso.json.encode(fs.list("data/x/y")))             --> []
            for _, name in ipairs{"b", ".hidden", "a b"} do fs.write("data/" .. name, "123") end
            print(table.concat(fs.list("data"), ","))               --> .hidden,a b,b,x
            local facts = fs.stat("data/b")
            print(facts.kind, facts.size, fs.stat("data").kind)     --> file 3 folder
            print(math.abs(facts.modified - iso.time()) < 60000)    --> true
            try(fs.remove, "data/x")            --> invalid: fs.remove: data/x: Directory not empty
            fs.remove("data/x/y"); fs.remove("data/x"); fs.remove("data/b")
            print(table.concat(fs.list("data/."), ","))             --> .hidden,a b
            for n = 1, 400 do fs.append("data/a-rather-long-name-" .. n, "") end
            print(#fs.list("data"))                                 --> 402
        """)

    def test_a_failure_has_the_path_and_the_reason(self):
        self.write_file("data/file", "")
        os.mkfifo(self.data / "fifo")
        os.symlink("loop", self.data / "loop")
        self.check(r"""
            try(fs.read, "data/no")             --> not_found: fs.read: data/no: No such file or directory
            try(fs.replace, "data/no/a", "")
            --> not_found: fs.replace: data/no/a: No such file or directory
            try(fs.remove, "data/no")           --> not_found: fs.remove: data/no: No such file or directory
            try(fs.read, "data")                --> invalid: fs.read: data: Is a directory
            try(fs.replace, "data", "")         --> invalid: fs.replace: data: Is a directory
            try(fs.list, "data/file")           --> invalid: fs.list: data/file: Not a directory
            try(fs.mkdir, "data/file")          --> invalid: fs.mkdir: data/file: Not a directory
            try(fs.read, "data/loop")
            --> invalid: fs.read: data/loop: Too many levels of symbolic links
            try(fs.read, "data/fifo")           --> invalid: fs.read: data/fifo: it is not a regular file
            try(fs.append, "data/fifo", "x")    --> invalid: fs.append: data/fifo: it is not a regular file
            try(fs.replace, "data/fifo", "x")   --> invalid: fs.replace: data/fifo: it is not a regular file
            try(fs.list, "data/fifo")           --> invalid: fs.list: data/fifo: Not a directory
            try(fs.write, "data/new/", "")
            --> invalid: fs.write: data/new/: a file's path cannot end in a slash, . or ..
            try(fs.read, "data/file\0x")        --> invalid: fs.read: argument 1 (path) has a NUL byte
            try(fs.read, "")                    --> invalid: fs.read: argument 1 (path) is empty
            print(code(fs.read, ("x"):rep(5000)), code(fs.read, "data/" .. ("x"):rep(300)))
            --> invalid invalid
            print(code(fs.read, 1), code(fs.append, "data/file"), code(fs.write, "data/file", 1))
            --> invalid invalid invalid
            fs.replace("data/" .. ("x"):rep(255), "the longest name has a temporary file too")
        """)

    def test_a_path_that_is_spelled_as_a_folder_never_reaches_a_file(self):
        self.check("""
            fs.write("data/file", "kept")
            for _, path in ipairs{"data/file/", "data/file/.", "data/file/x/.."} do
              print(code(fs.read, path), code(fs.replace, path, ""), code(fs.remove, path), fs.stat(path))
            end
            --> invalid invalid invalid nil
            --> invalid invalid invalid nil
            --> invalid invalid invalid nil
            print(code(fs.append, "data/new/.", ""), fs.read("data/file"))      --> invalid kept
            fs.mkdir("data/sub/")
            print(fs.stat("data/sub/").kind, code(fs.remove, "data/sub/"))      --> folder ok
        """)
        self.assertEqual(os.listdir(self.data), ["file"])

    def test_a_replace_keeps_the_mode(self):
        self.write_file("data/a", "old").chmod(0o741)
        self.check('fs.replace("data/a", "new"); print(fs.read("data/a")) --> new')
        self.assertEqual((self.data / "a").stat().st_mode & 0o777, 0o741)

    def test_a_replace_that_fails_leaves_the_old_content_and_nothing_else(self):
        self.write_file("data/a", "old")
        resource.prlimit(self.daemon.pid, resource.RLIMIT_FSIZE, (100000, 100000))
        self.check("""
            try(fs.replace, "data/a", ("x"):rep(200000))    --> limit: fs.replace: data/a: File too large
            print(fs.read("data/a"))                        --> old
        """)
        self.assertEqual(os.listdir(self.data), ["a"])

    def test_what_does_not_fit_in_memory_is_refused_and_the_isolate_lives(self):
        for name, size in ("huge", 1 << 40), ("half", 2500000):
            os.truncate(self.write_file(f"data/{name}", ""), size)
        baseline = self.status()["memory"]
        self.check("""
            print(code(fs.read, "data/huge"))                       --> too_large
            for _ = 1, 4 do fs.read("data/half") end
            local half = fs.read("data/half")
            print(#half, code(fs.read, "data/half"))                --> 2500000 too_large
            print(code(fs.replace, "data/copy", half))              --> too_large
        """, memory=4 << 20)
        self.wait_for_memory(baseline + 8192)

    def test_operations_take_effect_in_the_order_in_which_they_were_made(self):
        self.check("""
            local all, expected = {}, ""
            for n = 1, 200 do
              expected = (n % 70 == 0 and "" or expected) .. n
              local change = n % 70 == 0 and fs.replace or fs.append
              all[n] = iso.future(function() change("data/a", tostring(n)) end)
            end
            iso.all(all):await()
            print(fs.read("data/a") == expected)                    --> true
        """)

    def test_isolates_that_replace_one_file_at_once_never_mix_their_contents(self):
        self.check("""
            local all = {}
            local function churn(letter)
              for _ = 1, 10 do
                fs.write("data/a", letter:rep(20000))
                local text = fs.read("data/a")
                assert(text == text:sub(1, 1):rep(20000))
              end
            end
            for n = 1, 50 do
              all[n] = iso.future(function() iso.run(churn, string.char(64 + n)) return n end)
            end
            print(#iso.all(all):await())                            --> 50
        """)
        self.assertEqual(os.listdir(self.data), ["a"])


class Containment(FilesTest):
    EVERY_FUNCTION = """
        local function codes(path)
          local seen = {}
          for _, name in ipairs{"read", "list", "stat", "append", "write", "replace", "mkdir", "remove"} do
            local outcome = code(fs[name], path, "x")
            if outcome ~= seen[#seen] then seen[#seen + 1] = outcome end
          end
          return table.concat(seen, " ")
        end
    """

    def setUp(self):
        super().setUp()
        self.secret = self.write_file("data-not/secret", "secret")

    def tearDown(self):
        self.assertEqual(os.listdir(self.secret.parent), ["secret"])
        self.assertEqual(self.secret.read_text(), "secret")

    def test_without_a_grant_all_is_denied(self):
        self.check(self.EVERY_FUNCTION + """
            print(codes("data/a"))                                                  --> denied
            print(select(2, pcall(fs.read, "a")).message:match("%-%-grant files"))  --> --grant files
        """, grants=None)

    def test_no_path_leaves_the_folder(self):
        os.symlink("../data-not", self.data / "up")
        os.symlink(self.secret, self.data / "absolute")
        os.symlink("../data-not/new", self.data / "dangling")
        self.check(self.EVERY_FUNCTION + f"""
            print(codes("data-not/secret"), codes("{self.secret}"), codes("data-not/no"))
            --> denied denied denied
            print(codes("data/../data-not/secret"), codes("data/no/../../data-not/new"))   --> denied denied
            print(codes("data/up/secret"), codes("data/up/new"), codes("data/.."))
            --> denied denied denied
            print(codes("data/no/../up/secret"), code(fs.remove, "data"))                  --> denied denied
            -- The last function removes the link itself.
            print(codes("data/absolute"), codes("data/dangling"), codes("data/up"))
            --> denied ok denied ok denied ok
        """)
        self.assertEqual(os.listdir(self.data), [])

    def test_links_that_stay_inside_work(self):
        self.write_file("data/sub/real", "old")
        os.symlink("sub/real", self.data / "relative")
        os.symlink(self.data / "sub", self.data / "absolute")
        os.symlink("data", self.folder / "alias")
        for folder in "data", "alias":
            self.check("""
                fs.replace("data/relative", "new")
                print(fs.read("data/absolute/real"), fs.read("alias/sub/../sub/real"))      --> new new
            """, grants={"files": [f"{self.folder}/{folder}/"]})
        self.assertTrue((self.data / "relative").is_symlink())

    def test_a_folder_that_keeps_turning_into_a_link_leads_nowhere(self):
        self.write_file("data/folder/secret", "harmless")
        os.symlink("../data-not", self.data / "link")
        done = threading.Event()

        def swap():
            while not done.is_set():
                for name in "folder", "link":
                    os.rename(self.data / name, self.data / "racing")
                    os.sched_yield()
                    os.rename(self.data / "racing", self.data / name)

        thread = threading.Thread(target=swap)
        thread.start()
        self.addCleanup(thread.join)
        self.addCleanup(done.set)
        self.check("""
            local seen, tries = {}, 0
            repeat
              local _, result = pcall(fs.read, "data/racing/secret")
              seen[result.code or result], tries = true, tries + 1
              pcall(fs.append, "data/racing/new", "x")
            until tries > 500 and seen.harmless and seen.denied
            print(seen.secret)                                      --> nil
        """)
