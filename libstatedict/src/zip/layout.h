/* The structures of a zip file.
 *
 *     local header, name, extra, data, descriptor      for each record
 *     central entry, name, extra, comment              for each record
 *     zip64 end record, zip64 locator                  optional
 *     end record, comment */
#ifndef SD_ZIP_LAYOUT_H
#define SD_ZIP_LAYOUT_H

enum {
    SD_ZIP_LOCAL_MAGIC = 0x04034B50,
    SD_ZIP_DESCRIPTOR_MAGIC = 0x08074B50,
    SD_ZIP_CENTRAL_MAGIC = 0x02014B50,
    SD_ZIP_END64_MAGIC = 0x06064B50,
    SD_ZIP_LOCATOR_MAGIC = 0x07064B50,
    SD_ZIP_END_MAGIC = 0x06054B50,

    SD_ZIP_LOCAL_SIZE = 30,
    SD_ZIP_CENTRAL_SIZE = 46,
    SD_ZIP_END64_SIZE = 56,
    SD_ZIP_LOCATOR_SIZE = 20,
    SD_ZIP_END_SIZE = 22,

    SD_ZIP_EXTRA_ZIP64 = 1,
    SD_ZIP_EXTRA_PADDING = 0x4246, /* "FB", as PyTorch writes it */

    SD_ZIP_FLAG_ENCRYPTED = 0x0001,
    SD_ZIP_FLAG_DESCRIPTOR = 0x0008,
    SD_ZIP_FLAG_UTF8 = 0x0800,

    SD_ZIP_STORED = 0,
};

#endif
