// Reports each test's end on descriptor 3. The words in capitals are replaced for every run.
#[allow(unsafe_code, dead_code)]
mod ALIAS {
    use ::std::{fs::File, io::Write, mem::ManuallyDrop, os::unix::io::FromRawFd, thread};

    /// A test's name, and whether it should panic. Every test holds one while it runs.
    pub struct Watch(pub &'static str, pub bool);

    impl Drop for Watch {
        fn drop(&mut self) {
            let failure = if thread::panicking() == self.1 { "null" } else { "\"\"" };
            // On the stack, since some tests count the allocations of the whole process.
            let mut line = ::std::io::Cursor::new([0u8; 1024]);
            let _ = ::std::write!(line, "\nSECRET{{\"test\": {:?}, \"failure\": {}}}\n", self.0, failure);
            let mut channel = ManuallyDrop::new(unsafe { File::from_raw_fd(3) });
            let _ = channel.write_all(&line.get_ref()[..line.position() as usize]);
        }
    }
}
