//! The C records of HCOMM and of ACL's kernel launch. A union is given as an array of its size.

use oxccl_shared::chip::CommProtocol;
use oxccl_standin::DevicePosition;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::exports::records;

pub(crate) const CHANNEL_MAGIC: u32 = 0x0f0f_0f0f;
pub(crate) const LINK_MAGIC: u32 = 0x0f0e_0f0f;
pub(crate) const THREAD_MAGIC: u32 = 0x0f0f_0f2f;

records! { (Eq, FromBytes, Immutable, IntoBytes, PartialEq)
    CommAbiHeader { version: u32, magicWord: u32, size: u32, reserved: u32 }
    ThreadConfig { header: CommAbiHeader, notifyNumPerThread: u16, reserved: [u8; 14] }
    CommAddr { r#type: u32, raws: [u8; 36] }
    EndpointLoc { locType: u32, raws: [u32; 15] }
    EndpointDesc { protocol: u32, commAddr: CommAddr, loc: EndpointLoc, raws: [u8; 52] }
    CommLink {
        header: CommAbiHeader,
        srcEndpointDesc: EndpointDesc,
        dstEndpointDesc: EndpointDesc,
        linkAttr: [u32; 32],
    }
}

// These have padding.
records! { ()
    HcclChannelDesc {
        header: CommAbiHeader,
        remoteRank: u32,
        channelProtocol: u32,
        localEndpoint: EndpointDesc,
        remoteEndpoint: EndpointDesc,
        notifyNum: u32,
        memHandles: usize,
        memHandleNum: u32,
        raws: [u8; 128],
    }
    HcommBatchTransferDesc { transType: u32, transferInfo: [u64; 7] }
    aclrtBinaryLoadOption { r#type: u32, value: [u32; 4] }
    aclrtBinaryLoadOptions { options: *const aclrtBinaryLoadOption, numOpt: usize }
    aclrtLaunchKernelAttr { id: u32, value: [u32; 4] }
    aclrtLaunchKernelCfg { attrs: *const aclrtLaunchKernelAttr, numAttrs: usize }
}

impl EndpointDesc {
    /// Where `protocol` reaches the device at `place`.
    pub fn new(place: DevicePosition, protocol: CommProtocol) -> Self {
        let DevicePosition { pod, server, device, .. } = place;
        let (mut endpoint, id) = (Self::new_zeroed(), server << 12 | device);
        let (kind, address) = match protocol {
            CommProtocol::Roce | CommProtocol::Uboe => (0, (10 << 24 | id).to_be_bytes()),
            CommProtocol::UbCtp => (3, id.to_be_bytes()),
            _ => (2, id.to_ne_bytes()),
        };
        (endpoint.protocol, endpoint.commAddr.r#type) = (protocol as u32, kind);
        endpoint.commAddr.raws[..4].copy_from_slice(&address);
        endpoint.loc.raws[..4].copy_from_slice(&[device, id, server, pod]);
        endpoint
    }

    /// Whether it has the fields of `other` that a caller copies from a link.
    pub fn is_at(&self, other: &Self) -> bool {
        (self.protocol, self.commAddr, self.loc) == (other.protocol, other.commAddr, other.loc)
    }
}

impl CommLink {
    pub fn new(from: DevicePosition, to: DevicePosition, protocol: CommProtocol) -> Self {
        let size = size_of::<Self>() as u32;
        let mut linkAttr = [0; 32];
        // One hop.
        linkAttr[..2].copy_from_slice(&[protocol as u32, u32::from_ne_bytes([1, 0, 0, 0])]);
        Self {
            header: CommAbiHeader { version: 1, magicWord: LINK_MAGIC, size, reserved: 0 },
            srcEndpointDesc: EndpointDesc::new(from, protocol),
            dstEndpointDesc: EndpointDesc::new(to, protocol),
            linkAttr,
        }
    }
}
